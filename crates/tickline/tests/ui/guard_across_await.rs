fn spawn(_: impl Future + Send) {}

fn main() {
    spawn(async {
        let _span = tickline::span!("wait");
        std::future::ready(()).await;
    });
}

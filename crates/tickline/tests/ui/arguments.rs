use tickline::{counter, span, step};

fn main() {
    let _a = span!();
    let _b = span!(size = 3);
    let _c = span!(domian: "KVCache", "swap");
    let _d = span!("twice", size = 1, size = 2);
    let _e = step!("decode");
    let _f = step!(level: Detail, "decode", 1);
    counter!("blocks", 1, size = 2);
}

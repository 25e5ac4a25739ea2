use tickline::profile_span;

#[profile_span]
struct NotAFunction;

#[profile_span]
const fn constant() {}

trait Backend {
    #[profile_span]
    fn forward(&self);
}

#[profile_span(skip_all)]
fn unknown_option() {}

#[profile_span(level = Loud)]
fn unknown_level() {}

#[profile_span(name = "a", name = "b")]
fn two_names() {}

#[profile_span(fields(size: 3))]
fn colon_in_field() {}

fn main() {
    unknown_option();
}

//! Shared by the examples.

/// An example is run for its trace, so it records unless the environment says otherwise. A real server leaves this out.
pub fn start_unless_configured() {
    let decides = |name: &str| {
        ["TICKLINE", "TICKLINE_SLOW", "SERVICE_PROF_CONFIG_PATH"].contains(&name)
            || name.starts_with("TICKLINE_DOMAIN_")
            || name.starts_with("TICKLINE_SPAN_")
    };
    if !std::env::vars_os().any(|(name, _)| name.to_str().is_some_and(decides)) {
        tickline::start();
    }
}

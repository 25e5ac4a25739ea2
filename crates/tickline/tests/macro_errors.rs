//! What the compiler says of misused macros. `TRYBUILD=overwrite` renews the snapshots.

#[test]
fn errors_point_at_the_users_code() {
    trybuild::TestCases::new().compile_fail("tests/ui/*.rs");
}

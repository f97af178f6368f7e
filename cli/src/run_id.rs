//! Generated run ids.

use hopwise_protocol::SubjectToken;

/// 16 hex digits: short enough to type, with 64 random bits against collisions.
pub fn generate_run_id() -> String {
    let uuid = SubjectToken::random();
    // Digits 12 and 16 of a UUID hold its version and variant.
    format!("{}{}", &uuid[..12], &uuid[28..])
}

//! The addresses of pages.

/// A topic's name needs no escaping in a path.
pub fn queue_path(dlq: &str) -> String {
    format!("/dlqs/{dlq}")
}

pub fn letter_path(dlq: &str, partition: i32, offset: i64) -> String {
    format!("/dlqs/{dlq}/letters/{partition}:{offset}")
}

pub fn job_path(id: &str) -> String {
    format!("/jobs/{id}")
}

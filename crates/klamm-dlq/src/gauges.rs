//! The name and help text of each gauge that both a pipeline and the console publish for a DLQ.

/// How many letters are pending.
pub const PENDING: (&str, &str) = ("klamm_dead_letters_pending", "Dead letters that nobody has acted on.");

/// How old the oldest of them is.
pub const OLDEST_AGE: (&str, &str) =
    ("klamm_dead_letters_oldest_age_seconds", "The age of the oldest pending dead letter.");

/// How large the DLQ is.
pub const STORED: (&str, &str) = ("klamm_dead_letters_stored", "Records in the queue, closed ones too.");

/// How old a letter may get.
pub const RETENTION: (&str, &str) = ("klamm_dead_letters_retention_seconds", "How long the queue keeps a dead letter.");

//! Finds the DLQs among a cluster's topics.

use klamm_client::error::ErrorKind;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::format::Stamp;
use crate::letter::{Facts, Format};
use crate::reader::{Order, Reader};

/// The endings that klamm and other frameworks give a DLQ's name.
const SUFFIXES: [&str; 4] = [".dlq", "-dlq", ".dlt", "-dlt"];

/// Words that many DLQs have somewhere in their names, and so do some other topics.
const HINTS: [&str; 6] = ["dlq", "dlt", "dead", "deadletter", "error", "errors"];

/// These topics hold copies of letters, which are not letters themselves.
const COMPANIONS: [&str; 3] = ["retry", "ledger", "parked"];

impl Client {
    /// Every topic that is named as a DLQ is, in order. Where a name only hints at it, the first record decides.
    pub async fn dlqs(&self) -> Result<Vec<String>> {
        let mut names: Vec<_> = self.cluster.all_topics().await?.iter().map(|topic| topic.name.to_string()).collect();
        names.sort();
        let mut dlqs = Vec::new();
        for name in &names {
            if is_named_as_dlq(name, &names) || (hints_at_dlq(name) && self.starts_with_letter(name).await?) {
                dlqs.push(name.clone());
            }
        }
        Ok(dlqs)
    }

    async fn starts_with_letter(&self, topic: &str) -> Result<bool> {
        let first = async { Reader::new(self, self.existing(topic).await?, Order::Any).next().await };
        let first = match first.await {
            Ok(Some(first)) => first,
            Err(Error::Kafka(error)) if error.kind() == ErrorKind::Network => return Err(error.into()),
            // It is only a guess, and this user may have no right to that topic.
            _ => return Ok(false),
        };
        let stamp = Stamp::read(first.record().headers);
        Ok(!matches!(stamp.action(), Ok(Some(_))) && Facts::read(first.record(), &stamp).format != Format::Bare)
    }
}

/// `topics` is sorted.
fn is_named_as_dlq(name: &str, topics: &[String]) -> bool {
    // Spring Cloud Stream's is `error.{topic}.{group}`.
    let names_a_source = |rest: &str| {
        rest.match_indices('.').any(|(at, _)| topics.binary_search_by(|topic| topic.as_str().cmp(&rest[..at])).is_ok())
    };
    SUFFIXES.iter().any(|suffix| name.to_ascii_lowercase().ends_with(suffix))
        || name.starts_with("dead-letter-topic-") && !name.ends_with(".ledger")
        || name.strip_prefix("error.").is_some_and(names_a_source) && hints_at_dlq(name)
}

fn hints_at_dlq(name: &str) -> bool {
    let has =
        |known: &[&str]| name.split(['.', '-', '_']).any(|word| known.iter().any(|it| it.eq_ignore_ascii_case(word)));
    has(&HINTS) && !has(&COMPANIONS)
}

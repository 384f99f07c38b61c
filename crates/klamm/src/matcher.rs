//! Which topics a pattern means.

use klamm_dlq::{Overrides, is_side_name};
use regex_lite::{Regex, escape};

#[derive(Clone)]
pub(crate) struct Matcher {
    wanted: Regex,
    /// The names that this pipeline gives its dead-letter topics in place of the usual ones.
    own: Vec<Regex>,
}

impl Matcher {
    /// `names` have `{topic}` where a source's name goes.
    pub fn new(pattern: &str, names: &Overrides) -> Result<Self, String> {
        let whole = |pattern: &str| Regex::new(&format!("^(?:{pattern})$"));
        // Alone first, since a stray bracket could pair with those around it.
        let wanted = Regex::new(pattern).and_then(|_| whole(pattern));
        let wanted = wanted.map_err(|error| format!("the pattern {pattern:?} is no regular expression: {error}"))?;
        let mut own = Vec::new();
        for (name, end) in [(&names.dlq, r"(\.ledger)?"), (&names.retry, ""), (&names.parked, r"\.\d+s")] {
            let Some(name) = name else { continue };
            if !name.contains("{topic}") {
                return Err(format!("{name} would serve every topic of the pattern; put {{topic}} in that name"));
            }
            let parts = Vec::from_iter(name.split("{topic}").map(escape));
            own.push(whole(&(parts.join(".+") + end)).map_err(|error| error.to_string())?);
        }
        Ok(Self { wanted, own })
    }

    pub fn matches(&self, topic: &str) -> bool {
        self.wanted.is_match(topic) && !self.is_own(topic)
    }

    /// Whether it is Kafka's own, or one that some pipeline keeps beside a source.
    pub fn is_own(&self, topic: &str) -> bool {
        topic.starts_with("__") || is_side_name(topic) || self.own.iter().any(|own| own.is_match(topic))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_names_match_and_none_of_klamms_or_kafkas() {
        let names = Overrides { dlq: Some("dead.{topic}".into()), parked: Some("{topic}-later".into()), retry: None };
        let all = Matcher::new(".*", &names).unwrap();
        let own = "t.g.dlq t.g.retry t.g.parked.300s t.g.deferred t.g.sums.changelog t.g.dlq.ledger t.DLT.ledger \
                   dead.t dead.t.ledger t-later.5s __consumer_offsets";
        assert_eq!(own.split(' ').find(|topic| all.matches(topic)), None);
        assert_eq!("t till.ledger deadline dlq t.30s t-later".split(' ').find(|topic| !all.matches(topic)), None);

        let tills = Matcher::new(r"till\.\d|shop", &Overrides::default()).unwrap();
        assert_eq!(["till.1", "shop", "till.12", "old-shop"].map(|it| tills.matches(it)), [true, true, false, false]);
    }

    #[test]
    fn a_mistake_is_named() {
        for pattern in ["*.eu", "a)|(b"] {
            assert!(Matcher::new(pattern, &Overrides::default()).err().unwrap().contains("no regular expression"));
        }
        let names = Overrides { retry: Some("again".into()), ..Overrides::default() };
        assert!(Matcher::new(".*", &names).err().unwrap().contains("put {topic}"));
    }
}

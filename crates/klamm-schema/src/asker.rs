//! Asks the registry on behalf of one decoder or encoder.

use std::sync::Arc;

use crate::registry::{Flight, Query, Registry, Schema, Wanted, topic_subject};
use crate::{Invalid, InvalidKind, Payload, Unavailable, Verdict, Wait};

/// One decoder's or encoder's place in line. A failure reaches those who waited for it, once, and so needs no cache.
#[derive(Clone, Default)]
pub(crate) struct Asker(Option<(Query, Flight)>);

impl Asker {
    /// The versions of the subject of this payload's topic, oldest first. There may be no such subject.
    pub fn versions(&mut self, payload: Payload<'_>) -> Verdict<Vec<Arc<Schema>>> {
        let query = Query { subject: topic_subject(payload.topic(), payload.is_key()), wanted: Wanted::History };
        match self.ask(payload.registry(), query) {
            Verdict::Invalid(_) => Verdict::Decoded(Vec::new()),
            other => other.map(|latest| latest.earlier.iter().chain([&latest]).cloned().collect()),
        }
    }

    pub fn ask(&mut self, registry: Option<&Registry>, query: Query) -> Verdict<Arc<Schema>> {
        let Some(registry) = registry else {
            return Verdict::Unavailable(Unavailable::new("no schema registry is configured; set SCHEMA_REGISTRY_URL"));
        };
        if let Some((_, flight)) = self.0.take().filter(|(awaited, _)| *awaited == query)
            && let Some(cause) = flight.try_read().ok().and_then(|failure| failure.clone())
        {
            return Verdict::Unavailable(cause);
        }
        match registry.get(&query) {
            Ok(Some(schema)) => Verdict::Decoded(schema),
            Ok(None) => {
                let message = "expected a registered schema, but the registry has none with this id";
                Verdict::Invalid(Invalid::typed("UnknownSchema", InvalidKind::UnknownSchema, message))
            }
            Err(flight) => {
                self.0 = Some((query, flight.clone()));
                Verdict::Wait(Wait::new(async move { drop(flight.read().await) }))
            }
        }
    }
}

//! Finds what a broker's policy allows of the properties that klamm would like, by trials that change nothing.

use kafka_protocol::ResponseError::{InvalidConfig, InvalidRequest, PolicyViolation};
use klamm_client::error::{Error, Result};

use super::retention::{Configs, FOREVER, HOUR_MS};

/// The search for a cap on retention ends here.
const CENTURY_HOURS: i64 = 100 * 366 * 24;

pub(super) fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(PolicyViolation | InvalidConfig | InvalidRequest))
}

/// As much of `wanted` as `trial` accepts, and a line for each property that differs.
pub(super) async fn fit<F>(wanted: &[(String, String)], trial: impl Fn(Configs) -> F) -> Result<(Configs, Vec<String>)>
where
    F: Future<Output = Result<()>>,
{
    let mut allowed = Configs::new();
    let mut differences = Vec::new();
    for (name, value) in wanted {
        let accepts = |value: String| {
            let outcome = trial(allowed.iter().cloned().chain([(name.clone(), value)]).collect());
            async {
                outcome.await.map(|()| true).or_else(|error| if is_refusal(&error) { Ok(false) } else { Err(error) })
            }
        };
        let found =
            if accepts(value.clone()).await? { Some(value.clone()) } else { greatest(name, value, accepts).await? };
        match &found {
            Some(found) if found == value => {}
            Some(found) => differences.push(format!("{name}={found} in place of {value}")),
            None => differences.push(format!("no {name}={value}")),
        }
        allowed.extend(found.map(|found| (name.clone(), found)));
    }
    Ok((allowed, differences))
}

/// The greatest value under `refused` that is accepted, for the properties of which less is better than the default.
async fn greatest<F>(name: &str, refused: &str, accepts: impl Fn(String) -> F) -> Result<Option<String>>
where
    F: Future<Output = Result<bool>>,
{
    let (step, mut high) = match (name, refused.parse::<i64>()) {
        ("retention.ms", _) if refused == FOREVER => (HOUR_MS, CENTURY_HOURS),
        ("retention.ms", Ok(millis)) => (HOUR_MS, (millis + HOUR_MS - 1) / HOUR_MS),
        ("max.message.bytes", Ok(bytes)) => (1, bytes),
        _ => return Ok(None),
    };
    let mut low = 0;
    while high - low > 1 {
        let middle = low.midpoint(high);
        *(if accepts((middle * step).to_string()).await? { &mut low } else { &mut high }) = middle;
    }
    Ok((low > 0).then(|| (low * step).to_string()))
}

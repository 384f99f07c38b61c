//! Whether a `Producer` can write its topics.

use anyhow::Result;
use klamm_client::admin::{Access, topic_access};
use klamm_client::cluster::Cluster;
use klamm_client::error::ErrorKind;
use klamm_client::produce::{check_transactions, producer_id_prefix};

use super::report::{Report, grant, servers};

const CHECK: &str = "producer";

pub async fn check(cluster: &Cluster, topics: &[String], report: &mut Report<'_>) -> Result<()> {
    for topic in topics {
        let allowed = async { cluster.topic(topic).await.and(topic_access(cluster, topic).await) };
        match allowed.await {
            Ok(allowed) if !allowed.denies(Access::Write) => {
                report.ok(CHECK, &format!("this user may write {topic}"))?
            }
            Err(error) if error.kind() != ErrorKind::Authorization => {
                let create =
                    format!("check the name, or create it with kafka-topics --bootstrap-server {}", servers(cluster));
                report.fault(CHECK, &error.to_string(), &create)?;
            }
            _ => report.fault(
                CHECK,
                &format!("this user may not write {topic}"),
                &grant(cluster, "Write", "topic", topic),
            )?,
        }
    }
    let prefix = producer_id_prefix(cluster.settings());
    let Err(error) = check_transactions(cluster, &format!("{prefix}{:016x}", cluster.env().random())).await else {
        return report.ok(CHECK, &format!("this user may use the transactional ids that start with {prefix}"));
    };
    let fix = match error.kind() {
        ErrorKind::Authorization => {
            grant(cluster, "Write", "transactional-id", &prefix) + " --resource-pattern-type prefixed"
        }
        _ => "use `send` alone".to_owned(),
    };
    report.warn(CHECK, &format!("`Producer::transaction` would fail: {error}"), &fix)
}

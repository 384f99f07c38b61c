//! Whether this user may write transactions, and whether one hangs where the group reads or writes.

use anyhow::Result;
use klamm_client::admin::{OpenTransaction, open_transactions};
use klamm_client::cluster::Cluster;
use klamm_client::error::ErrorKind;
use klamm_client::produce::{check_transactions, transactional_id};
use klamm_dlq::{Topics, lock_name};

use super::report::{Report, grant, servers};
use crate::term::span;

/// Java's default time-out of a transaction, and the broker's interval between looks for such.
const LONG_MS: i64 = 70_000;
/// The longest time-out that brokers allow by default, and that interval. No coordinator will end one that is older.
const HANGING_MS: i64 = 910_000;

const CHECK: &str = "transactions";

/// `outputs` are the other topics to look into.
pub async fn check(
    cluster: &Cluster,
    topics: &Topics,
    is_exactly_once: bool,
    outputs: &[String],
    report: &mut Report<'_>,
) -> Result<()> {
    if is_exactly_once {
        check_pipeline(cluster, topics.group(), report).await?;
    }
    let mut can_ask = true;
    if let Some(id) = topics.dlq().map(lock_name)
        && let Err(error) = check_transactions(cluster, &id).await
    {
        can_ask = error.kind() == ErrorKind::Authorization;
        let fix = match can_ask {
            true => grant(cluster, "Write", "transactional-id", &id),
            false => "let such a redrive run to its end".to_owned(),
        };
        report.warn(CHECK, &format!("a killed `redrive --to` can send letters twice: {error}"), &fix)?;
    }
    if can_ask {
        let names = [topics.source()].into_iter().chain(topics.all()).chain(outputs.iter().map(String::as_str));
        check_open(cluster, names, report).await?;
    }
    Ok(())
}

async fn check_pipeline(cluster: &Cluster, group: &str, report: &mut Report<'_>) -> Result<()> {
    let id = transactional_id(cluster.settings(), group, cluster.env().random());
    let member = cluster.settings().instance_id.as_ref().map_or(16, String::len);
    let prefix = &id[..id.len() - member];
    match check_transactions(cluster, &id).await {
        Ok(()) => {
            report.ok(CHECK, &format!("this user may use the pipeline's transactional id, which starts with {prefix}"))
        }
        Err(error) if error.kind() == ErrorKind::Authorization => {
            let fix = grant(cluster, "Write", "transactional-id", prefix) + " --resource-pattern-type prefixed";
            report.fault(CHECK, &format!("this user may not use the transactional ids that start with {prefix}"), &fix)
        }
        Err(error) => report.fault(CHECK, &error.to_string(), "`exactly_once` cannot start until that is mended"),
    }
}

async fn check_open(cluster: &Cluster, topics: impl Iterator<Item = &str>, report: &mut Report<'_>) -> Result<()> {
    let now = cluster.env().now_ms();
    let mut is_sound = true;
    for topic in topics {
        // The check of topics tells of one that is missing.
        if cluster.topic(topic).await.is_err() {
            continue;
        }
        let open = match open_transactions(cluster, topic).await {
            Ok(open) => open,
            Err(error) => {
                is_sound = false;
                report.warn(
                    CHECK,
                    &format!("those in {topic} cannot be listed: {error}"),
                    "see kafka-transactions find-hanging",
                )?;
                continue;
            }
        };
        for OpenTransaction { partition, first_offset, last_write_ms } in open {
            let silent = now.saturating_sub(last_write_ms);
            if silent < LONG_MS {
                continue;
            }
            is_sound = false;
            let detail = format!(
                "a transaction in {partition} has written nothing for {}; read_committed readers stop at offset {first_offset}",
                span(silent)
            );
            let tool = format!("kafka-transactions --bootstrap-server {}", servers(cluster));
            let place = format!("--topic {topic} --partition {}", partition.partition);
            let abort = format!(
                "if `{tool} find-hanging {place}` lists it: {tool} abort {place} --start-offset {first_offset}"
            );
            match silent < HANGING_MS {
                true => {
                    report.warn(CHECK, &detail, "the broker aborts it when its time-out ends, within 15 minutes")?
                }
                false => report.fault(CHECK, &detail, &abort)?,
            }
        }
    }
    if is_sound { report.ok(CHECK, "none hangs") } else { Ok(()) }
}

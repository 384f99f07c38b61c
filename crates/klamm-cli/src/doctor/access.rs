//! Asks the brokers what this user may do.

use anyhow::Result;
use klamm_client::admin::{Access, group_access, topic_access};
use klamm_client::cluster::Cluster;
use klamm_client::error::ErrorKind;
use klamm_dlq::{Topics, lock_name};

use super::report::{Report, grant};

pub async fn check(
    cluster: &Cluster,
    topics: &Topics,
    changelogs: &[String],
    deferred: Option<&str>,
    tables: &[String],
    report: &mut Report<'_>,
) -> Result<()> {
    let lock = topics.dlq().map(lock_name).unwrap_or_default();
    let mut needs = vec![("topic", topics.source(), Access::Read, true), ("group", topics.group(), Access::Read, true)];
    for topic in topics.all().chain(deferred) {
        needs.extend([
            ("topic", topic, Access::Write, true),
            ("topic", topic, Access::Read, Some(topic) != topics.dlq()),
        ]);
    }
    needs.extend(changelogs.iter().map(|topic| ("topic", topic.as_str(), Access::Write, true)));
    needs.extend(changelogs.iter().chain(tables).map(|topic| ("topic", topic.as_str(), Access::Read, true)));
    needs.extend(topics.all().chain(deferred).map(|topic| ("topic", topic, Access::Delete, false)));
    needs.push(("group", &lock, Access::Read, false));

    let (mut denied, mut unknown) = (false, None);
    for (kind, name, operation, for_pipeline) in needs {
        let allowed =
            if kind == "topic" { topic_access(cluster, name).await } else { group_access(cluster, name).await };
        match allowed {
            Ok(allowed) if !allowed.denies(operation) => continue,
            Err(error) if error.kind() != ErrorKind::Authorization => {
                unknown = Some(error);
                continue;
            }
            _ => denied = true,
        }
        let fix = grant(cluster, &format!("{operation:?}"), kind, name);
        let detail = format!("this user may not {operation:?} the {kind} {name}");
        match for_pipeline {
            true => report.fault("acls", &detail, &fix)?,
            false if operation == Access::Delete => {
                report.warn("acls", &format!("{detail}, so what is old and closed is never trimmed"), &fix)?
            }
            false => report.warn("acls", &format!("{detail}, which `klamm dlq` needs"), &fix)?,
        }
    }
    match unknown {
        Some(error) => report.warn("acls", &format!("not all could be checked: {error}"), "see kafka-acls --list"),
        None if denied => Ok(()),
        None => report.ok("acls", "nothing that a pipeline or a redrive needs is denied"),
    }
}

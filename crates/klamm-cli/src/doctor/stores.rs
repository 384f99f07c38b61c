//! A group's changelogs: their settings, their partitions, and whether the commits count on one that is gone.

use anyhow::Result;
use klamm_client::cluster::Cluster;
use klamm_client::config::Config;
use klamm_dlq::stores::{self, Layout};
use klamm_dlq::{Client, Survey, Topics};

use super::report::Report;
use crate::select::blocked_in_all;

/// Those that were named, and those that the group has.
pub async fn names(config: &Config, topics: &Topics, named: &[String]) -> Vec<String> {
    let found = async { Client::connect(config).await?.stores(topics.source(), topics.group()).await };
    // The checks of topics and ACLs tell why there is no answer.
    let mut stores = found.await.unwrap_or_default();
    stores.extend(named.iter().map(|name| (name.clone(), None)));
    stores.into_keys().collect()
}

pub async fn survey(cluster: &Cluster, topics: &Topics, names: &[String]) -> klamm_client::error::Result<Survey> {
    if names.is_empty() {
        return Ok(Survey::default());
    }
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    stores::survey(cluster, &Layout { sources: &[topics], stores: &names }, false).await
}

/// Gives what there is to say of missing topics.
pub async fn check(cluster: &Cluster, topics: &Topics, names: &[String], report: &mut Report<'_>) -> Result<Survey> {
    let survey = match survey(cluster, topics, names).await {
        Ok(survey) => survey,
        Err(error) => {
            return report.fault("state", &error.to_string(), "see the ACLs below").map(|()| Survey::default());
        }
    };
    survey.findings.iter().try_for_each(|finding| report.finding("state", finding))?;
    if !names.is_empty() && survey.findings.is_empty() && survey.missing.is_empty() {
        report.ok("state", &format!("the changelogs of {} are sound", names.join(", ")))?;
    }
    Ok(survey)
}

pub async fn check_keys(config: &Config, topics: &Topics, report: &mut Report<'_>) -> Result<()> {
    match async { Client::connect(config).await?.blocked_keys(topics.source(), topics.group()).await }.await {
        Ok(blocked) => match blocked.as_ref().and_then(blocked_in_all) {
            Some(detail) => report.warn("keys", &detail, "`klamm dlq keys` says what each waits for"),
            None => report.ok("keys", "none is blocked"),
        },
        Err(error) => report.warn("keys", &format!("they cannot be read: {error}"), "see the ACLs above"),
    }
}

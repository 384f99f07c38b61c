//! What creates a group's topics, for teams whose pipelines may not.

use anyhow::Result;
use klamm_client::admin::NewTopic;
use klamm_client::cluster::Cluster;
use klamm_dlq::{Topics, allowed_topic, create_command, survey};
use serde_json::json;

use super::report::servers;
use crate::term::Out;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Style {
    /// kafka-topics commands
    #[value(alias = "kafka-topics")]
    Commands,
    /// kafka_topic resources of the Mongey/kafka provider
    Terraform,
}

pub async fn print(cluster: &Cluster, topics: &Topics, stores: &[String], style: Style, out: &mut Out) -> Result<()> {
    let mut missing = survey(cluster, topics).await?.missing;
    missing.extend(super::stores::survey(cluster, topics, stores).await?.missing);
    for topic in &missing {
        // Whoever runs this need not be allowed to create topics, nor even to try.
        let (topic, left_out) = &allowed_topic(cluster, topic).await.unwrap_or((topic.clone(), None));
        left_out.iter().try_for_each(|left_out| out.remark(left_out))?;
        let text = match style {
            Style::Commands => create_command(topic, &servers(cluster)),
            Style::Terraform => terraform(topic),
        };
        if out.json { out.json(&json!({"topic": topic.name, "create": text})) } else { out.lines(&text) }?;
    }
    if missing.is_empty() {
        out.remark("Every topic exists. Without --print, doctor checks their settings.")?;
    }
    Ok(())
}

fn terraform(NewTopic { name, partitions, replication, configs }: &NewTopic) -> String {
    let label = format!("topic_{}", name.replace('.', "_"));
    let configs: String =
        configs.iter().map(|(name, value)| format!("    {:21} = {value:?}\n", format!("{name:?}"))).collect();
    format!(
        "resource \"kafka_topic\" {label:?} {{\n  name               = {name:?}\n  partitions         = {partitions}\n  \
         replication_factor = {replication}\n\n  config = {{\n{configs}  }}\n}}\n\n"
    )
}

//! Which store is meant.

use anyhow::{Result, bail};
use klamm_dlq::Client;
use klamm_dlq::stores::Changelog;

use crate::exit::Exit;

#[derive(clap::Args)]
#[command(next_help_heading = "Which store")]
pub struct Which {
    /// The source topic; of several that share the stores, the one that names their changelogs
    #[arg(short, long)]
    pub topic: String,
    /// The consumer group
    #[arg(short, long)]
    pub group: String,
    /// The store's name, which a group with only one can leave out
    #[arg(short, long, value_name = "NAME")]
    pub store: Option<String>,
}

impl Which {
    /// The store that is named, or else all of the group's.
    pub async fn names(&self, client: &Client) -> Result<Vec<String>> {
        let Self { topic, group, store } = self;
        let names: Vec<_> = client.stores(topic, group).await?.into_keys().collect();
        match store {
            _ if names.is_empty() => bail!("{group} has no store beside {topic}"),
            Some(store) if !names.contains(store) => bail!("{group} has no store {store}; it has {}", names.join(", ")),
            Some(store) => Ok(vec![store.clone()]),
            None => Ok(names),
        }
    }

    pub async fn open(&self, client: &Client) -> Result<(String, Changelog)> {
        match &self.names(client).await?[..] {
            [store] => Ok((store.clone(), client.changelog(&self.topic, &self.group, store).await?)),
            names => bail!(Exit::Usage(format!("choose one of {} with --store", names.join(", ")))),
        }
    }
}

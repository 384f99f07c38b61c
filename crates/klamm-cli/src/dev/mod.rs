//! `klamm dev`

mod sample;

use anyhow::{Context, Result};
use klamm_testkit::Cluster;
use serde_json::json;

use crate::term::Out;

/// Run a Kafka broker and a schema registry on 127.0.0.1, in memory
#[derive(clap::Args)]
#[command(after_help = "\
Other clients, such as kcat, can use it too. Its records are gone when it ends.

Examples:
  klamm dev --sample
  klamm dlq summary -b 127.0.0.1:9092 -t payments -g notifier
  kcat -b 127.0.0.1:9092 -L")]
pub struct Dev {
    /// Start with Avro payments, and with dead letters of the group `notifier`
    #[arg(long)]
    sample: bool,
    /// The broker's port; 0 takes a free one
    #[arg(long, default_value_t = 9092)]
    port: u16,
    /// The registry's port; 0 takes a free one
    #[arg(long, value_name = "PORT", default_value_t = 8081)]
    registry_port: u16,
    /// Create this topic with three partitions; may be repeated
    #[arg(short, long = "topic", value_name = "NAME")]
    topics: Vec<String>,
}

impl Dev {
    pub async fn run(self, out: &mut Out) -> Result<()> {
        let Self { port, registry_port, .. } = self;
        let cluster = Cluster::builder().port(port).registry_port(registry_port).start().await.with_context(|| {
            format!(
                "cannot listen on the ports {port} and {registry_port}; choose others with --port and --registry-port"
            )
        })?;
        cluster.expect_panics();
        let client = klamm_client::cluster::Cluster::connect(&cluster.config()).await?;
        if self.sample {
            sample::write(&cluster, &client).await?;
        }
        for name in self.topics {
            sample::create(&client, name).await?;
        }
        drop(client);
        let (brokers, registry) = (cluster.bootstrap(), cluster.registry_url());
        if out.json {
            out.json(&json!({"brokers": brokers, "registry": registry}))?;
        } else {
            out.line(format_args!("export KAFKA_BOOTSTRAP_SERVERS={brokers} SCHEMA_REGISTRY_URL={registry}"))?;
        }
        out.remark("Ready. Paste that line into another terminal; Ctrl-C here ends it.")?;
        if self.sample {
            out.remark("Then try: klamm dlq summary -t payments -g notifier")?;
        }
        Ok(tokio::signal::ctrl_c().await?)
    }
}

//! The engines that move records: klamm's own, and rskafka. Groups, offsets and admin are klamm's own on both.

mod idle;
mod interface;
mod native;
#[cfg(feature = "rskafka")]
mod rskafka;
mod session;
mod setbacks;

use std::sync::Arc;

pub(crate) use self::interface::{Engine, Fetch, Fetched, Read, Target, Write, by_topic};
pub(crate) use self::native::Native;
pub(crate) use self::setbacks::Setbacks;
use crate::cluster::Cluster;
use crate::config;
use crate::error::Result;

/// Checks, before a pipeline starts, that the configured engine can serve the topics that it will read.
///
/// Returns warnings about what the engine cannot see.
pub async fn admit(cluster: &Cluster, topics: &[&str]) -> Result<Vec<String>> {
    select(cluster)?.admit(topics).await
}

pub(crate) fn select(cluster: &Cluster) -> Result<Arc<dyn Engine>> {
    match cluster.settings().engine {
        config::Engine::Native => Ok(Arc::new(Native::new(cluster))),
        #[cfg(feature = "rskafka")]
        config::Engine::Rskafka => Ok(Arc::new(rskafka::Rskafka::new(cluster)?)),
        #[cfg(not(feature = "rskafka"))]
        config::Engine::Rskafka => Err(crate::error::Error::new(
            crate::error::ErrorKind::Config,
            "klamm.engine=rskafka needs the cargo feature `rskafka` of klamm; turn it on, or set klamm.engine=native",
        )),
    }
}

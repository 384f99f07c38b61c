//! The brokers of one embedded cluster. They share one copy of every log, and each serves only what it leads.

mod api;
mod brokers;
mod log;
mod refusal;
mod restrictions;
mod settings;
mod topics;
mod transactions;

use std::sync::Arc;

use klamm_client::env::Socket;

pub(crate) use self::brokers::{Brokers, HOST};
pub(crate) use self::log::Log;
pub(crate) use self::refusal::Refusal;
pub use self::restrictions::Restriction;
pub(crate) use self::settings::Settings;
pub(crate) use self::topics::{Topic, Topics};

impl Brokers {
    pub(crate) async fn serve(self: Arc<Self>, socket: impl Socket, id: i32) {
        self.interceptor.serve(socket, id, api::Node { id, brokers: &self }).await;
    }
}

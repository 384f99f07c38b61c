//! Reads the letters that a page shows, without keeping a person waiting for a broker or registry that is silent.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::response::Response;
use klamm_client::batch::RecordRef;
use klamm_dlq::{Dlq, Event, Filter, Letter, State};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::Problem;
use super::frame::{Page, SOON};
use super::parts::unread;
use super::paths::{letter_path, queue_path};
use crate::file::letter_id;
use crate::payload::{Parts, Payloads, Side};
use crate::select::OPEN_STATES;
use crate::serve::index::Index;
use crate::serve::indexer::{Indexer, Status};
use crate::serve::shown::Shown;
use crate::serve::state::Console;

/// The rest of a page is worth having without the letters, and the letters without their schemas.
const KAFKA_PATIENCE: Duration = Duration::from_secs(4);
pub const REGISTRY_PATIENCE: Duration = Duration::from_secs(2);
pub const SILENT_REGISTRY: &str = "The registry has not answered yet.";

/// Where Kafka is known to be slow already.
const SHORT_PATIENCE: Duration = Duration::from_secs(1);

pub async fn letters_at(dlq: &Dlq, places: &[(i32, i64, State)], status: &Status) -> Result<Vec<Letter>, Problem> {
    let patience = if status.lag().is_some() { SHORT_PATIENCE } else { KAFKA_PATIENCE };
    Ok(timeout(patience, dlq.letters_at(places)).await.map_err(|_| Problem::kafka("Kafka has not answered yet."))??)
}

pub struct Found {
    pub dlq: Dlq,
    pub letter: Letter,
    pub status: Status,
    pub index: Arc<Index>,
    indexer: Arc<Indexer>,
}

impl Found {
    /// The inner error is the page to show until the index is there.
    pub async fn new(console: &Console, name: &str, id: &str) -> Result<Result<Self, Response>, Problem> {
        let (partition, offset) = letter_id(id).map_err(Problem::missing)?;
        let indexer = indexer(console, name)?;
        let status = indexer.recent().await;
        let Some(index) = status.index.clone() else {
            let page = Page::new(name, unread("Reading the letters", &status)).under(name, queue_path(name));
            return Ok(Err(page.live(SOON, "unread").render(Some(console))));
        };
        let dlq = index.dlq.through(&console.client);
        let letter = match index.row(partition, offset) {
            Some(row) => letters_at(&dlq, &[(partition, offset, row.state)], &status).await?.pop(),
            // A duplicate, or a letter for which the index has no room. Its state takes a reading of the ledger.
            None => {
                let mut filter = Filter::default();
                filter.ids.insert((partition, offset));
                let mut scan = index.dlq.scan(filter);
                at_length(console, &indexer, async move { scan.next().await }).await?
            }
        };
        let gone = || match status.lag() {
            Some(why) => Problem::kafka(why),
            None => {
                Problem::missing(format!("{name} has no letter {partition}:{offset}. Retention may have taken it."))
            }
        };
        Ok(Ok(Self { dlq, letter: letter.ok_or_else(gone)?, status, index, indexer }))
    }

    pub fn path(&self) -> String {
        letter_path(self.dlq.name(), self.letter.id().partition, self.letter.id().offset)
    }

    pub fn is_open(&self) -> bool {
        OPEN_STATES.contains(&self.letter.state())
    }

    /// The key or value, or what would take its place.
    pub async fn shown(&self, console: &Console, side: Side, bytes: Option<&[u8]>) -> Shown {
        let headers = self.letter.original_headers();
        let record = RecordRef { key: bytes, value: bytes, headers: headers.as_headers(), ..self.letter.record() };
        self.shown_in(console, record, side).await
    }

    /// The key or value of some version of the record.
    pub async fn shown_in(&self, console: &Console, record: RecordRef<'_>, side: Side) -> Shown {
        let parts = Parts::new(&self.letter, record);
        let bytes = side.of(record);
        match timeout(REGISTRY_PATIENCE, Shown::new(&mut console.payloads(), &parts, side, bytes)).await {
            Ok(shown) => shown,
            Err(_) => {
                let mut shown = Shown::new(&mut Payloads::quiet(None), &parts, side, bytes).await;
                shown.problem = Some(format!("It names a schema, which could not be had. {SILENT_REGISTRY}"));
                shown
            }
        }
    }

    pub async fn history(&self, console: &Console) -> Result<Vec<Event>, Problem> {
        let letter = self.letter.clone();
        let dlq = self.dlq.through(console.queues.client());
        // Only an index that has every letter knows where the record's others are.
        let is_whole = self.index.dropped == 0 && self.status.unread == 0;
        let own = self.index.row(letter.id().partition, letter.id().offset).filter(|_| is_whole);
        let places: Option<Vec<_>> = own
            .map(|own| self.index.rows.iter().filter(|row| row.record == own.record).map(|row| row.place()).collect());
        let read = async move {
            match places {
                Some(places) => dlq.history_among(&letter, &places).await,
                None => dlq.history(&letter).await,
            }
        };
        at_length(console, &self.indexer, read).await
    }
}

/// Runs a long read away from the thread that makes the pages. It ends if Kafka is silent, or the browser goes away.
async fn at_length<T: Send + 'static>(
    console: &Console,
    indexer: &Indexer,
    read: impl Future<Output = klamm_dlq::Result<T>> + Send + 'static,
) -> Result<T, Problem> {
    let mut task = JoinSet::new();
    task.spawn_on(read, &console.workers);
    tokio::select! {
        read = task.join_next() => Ok(read.context("the read was not started")?.context("the read was cut short")??),
        why = indexer.lag() => Err(Problem::kafka(why)),
    }
}

pub fn indexer(console: &Console, dlq: &str) -> Result<Arc<Indexer>, Problem> {
    console.queues.get(dlq).ok_or_else(|| {
        Problem::missing(format!(
            "There is no DLQ {dlq}. If that topic exists, start the console with --dlq and its name to see it here."
        ))
    })
}

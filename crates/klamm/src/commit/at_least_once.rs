//! The sink that writes each record as soon as it has settled, and commits what the broker has acknowledged.

use futures_util::future::BoxFuture;
use klamm_client::cluster::Cluster;
use klamm_client::error::{Error, Result};
use klamm_client::group::Member;
use klamm_client::produce::{Destination, Outgoing, Producer, Refusal, Writer};

use super::{Cut, Queue, Sink};

pub(crate) struct AtLeastOnce {
    pub cluster: Cluster,
    pub member: Member,
    pub producer: Producer,
}

impl Sink for AtLeastOnce {
    fn look_up<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Result<Destination>> {
        Box::pin(self.producer.topic(topic))
    }

    fn letters(&self) -> Box<dyn Queue> {
        Box::new(self.producer.writer())
    }

    fn output(&self) -> Box<dyn Queue> {
        Box::new(self.producer.writer_with_refusals())
    }

    fn has_topic(&self, topic: &str) -> bool {
        self.cluster.cached(topic).is_some()
    }

    fn store(&self, cuts: Vec<Cut>) -> BoxFuture<'_, Vec<Result<()>>> {
        Box::pin(self.member.commit(cuts.into_iter().flat_map(|cut| cut.commits).collect()))
    }
}

impl Queue for Writer {
    fn send(&self, topic: &Destination, partition: i32, record: &Outgoing<'_>, offset: i64) {
        Writer::send(self, topic, partition, *record, offset);
    }

    fn first_pending(&self) -> Option<i64> {
        self.lowest_pending()
    }

    fn has_room(&self) -> bool {
        Writer::has_room(self)
    }

    fn room(&self, _: i64) -> BoxFuture<'_, ()> {
        Box::pin(Writer::room(self))
    }

    fn flush(&self, _: i64) -> BoxFuture<'_, ()> {
        Box::pin(Writer::flush(self))
    }

    fn faulted(&self) -> BoxFuture<'_, Error> {
        Box::pin(Writer::faulted(self))
    }

    fn healed(&self) -> BoxFuture<'_, ()> {
        Box::pin(Writer::healed(self))
    }

    fn refused(&self) -> BoxFuture<'_, Refusal> {
        Box::pin(Writer::refused(self))
    }

    fn resolve(&self, refusal: Refusal, drops: bool) {
        Writer::resolve(self, refusal, drops);
    }
}

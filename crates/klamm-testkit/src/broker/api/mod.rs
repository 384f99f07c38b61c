//! One file for each request, or each family of them, that the broker serves.

mod alter_configs;
mod api_versions;
mod create_partitions;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_configs;
mod describe_producers;
mod fetch;
mod find_coordinator;
mod init_producer_id;
mod list_offsets;
mod metadata;
mod node;
mod offset_for_leader_epoch;
mod produce;
mod transactions;
mod wire;

use std::io;

use bytes::Bytes;
use kafka_protocol::messages::ProduceRequest;

pub(super) use self::node::Node;
use crate::frame::invalid;
use crate::intercept::{Api, Backend, Request};

impl Backend for Node<'_> {
    async fn call(&mut self, request: &Request) -> io::Result<Option<Bytes>> {
        let (brokers, version) = (self.brokers, request.version());
        let groups = &brokers.coordinator;
        if brokers.restrictions.withholds(request.key()) || !brokers.restrictions.admits_request(request.frame().len())
        {
            return Err(invalid("a restriction refuses the request"));
        }
        brokers.transactions.expire(brokers);
        let response = match request.api() {
            Api::Produce => {
                let produce: ProduceRequest = request.typed()?;
                let response = produce::answer(self, &produce, version);
                return (produce.acks != 0).then(|| request.reply(&response)).transpose();
            }
            Api::Fetch => request.reply(&fetch::answer(self, request.typed()?).await),
            Api::ListOffsets => request.reply(&list_offsets::answer(self, request.typed()?, version)),
            Api::OffsetForLeaderEpoch => request.reply(&offset_for_leader_epoch::answer(self, request.typed()?)),
            Api::DeleteRecords => request.reply(&delete_records::answer(self, request.typed()?)),
            Api::ApiVersions => api_versions::answer(brokers, request),
            Api::Metadata => request.reply(&metadata::answer(brokers, request.typed()?, version)),
            Api::CreateTopics => request.reply(&create_topics::answer(brokers, request.typed()?)),
            Api::DeleteTopics => request.reply(&delete_topics::answer(brokers, request.typed()?)),
            Api::CreatePartitions => request.reply(&create_partitions::answer(brokers, request.typed()?)),
            Api::DescribeConfigs => request.reply(&describe_configs::answer(brokers, request.typed()?)),
            Api::IncrementalAlterConfigs => request.reply(&alter_configs::answer(brokers, request.typed()?)),
            Api::InitProducerId => request.reply(&init_producer_id::answer(brokers, request.typed()?)),
            Api::AddPartitionsToTxn => request.reply(&transactions::add_partitions(brokers, request.typed()?)),
            Api::AddOffsetsToTxn => request.reply(&transactions::add_offsets(brokers, request.typed()?)),
            Api::TxnOffsetCommit => request.reply(&transactions::commit_offsets(brokers, request.typed()?, version)),
            Api::EndTxn => request.reply(&transactions::end(brokers, request.typed()?, version)),
            Api::DescribeProducers => request.reply(&describe_producers::answer(self, request.typed()?)),
            Api::FindCoordinator => request.reply(&find_coordinator::answer(brokers, request.typed()?, version)),
            Api::JoinGroup => request.reply(&groups.join_group(request.typed()?, version, request.client_id()).await),
            Api::SyncGroup => request.reply(&groups.sync_group(request.typed()?).await),
            Api::Heartbeat => request.reply(&groups.heartbeat(request.typed()?)),
            Api::DescribeGroups => request.reply(&groups.describe_groups(request.typed()?)),
            Api::LeaveGroup => request.reply(&groups.leave_group(request.typed()?, version)),
            Api::OffsetCommit => request.reply(&groups.offset_commit(request.typed()?)),
            Api::OffsetFetch => request.reply(&groups.offset_fetch(request.typed()?, version)),
            Api::ConsumerGroupHeartbeat => request.reply(&groups.consumer_group_heartbeat(request.typed()?)),
            Api::ConsumerGroupDescribe => request.reply(&groups.consumer_group_describe(request.typed()?)),
            _ => Err(invalid(format!("the embedded broker does not serve API key {}", request.key()))),
        };
        response.map(Some)
    }
}

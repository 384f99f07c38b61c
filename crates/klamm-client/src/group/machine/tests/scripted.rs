use ConnectionRole::{Rebalance, Steady};
use GroupProtocol::{Classic, Consumer};
use ResponseError::*;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;

use super::*;

fn settled(protocol: GroupProtocol) -> Harness {
    let mut group = Harness::new(protocol, None);
    group.run_for(SESSION);
    assert_eq!(group.owned(), [0, 1, 2]);
    group
}

#[test]
fn a_first_join_and_a_leave_wait_for_no_timer() {
    for protocol in [Classic, Consumer] {
        let mut group = Harness::new(protocol, None);
        [Rebalance, Rebalance, Steady].into_iter().for_each(|role| group.answer(role, None));
        assert_eq!(group.owned(), [0, 1, 2]);
        group.leave();
        group.answer(Steady, None);
        assert!(group.machine.has_ended());
    }
}

#[test]
fn a_commit_waits_out_a_join_and_goes_with_the_new_generation() {
    let mut group = settled(Classic);
    group.rebalance_to(&[0, 1]);
    let (offset, mut results) = group.commit(&group.live[&0].clone());
    assert!(matches!(group.call(Rebalance), Some(Call::Join(_))) && group.call(Steady).is_none());
    group.run_for(SESSION);
    assert!(results.try_recv().unwrap()[0].is_ok());
    assert_eq!((group.stored[&0], group.settled), (offset, 2));
}

#[test]
fn a_stream_of_commits_does_not_keep_a_member_from_rejoining() {
    let mut group = settled(Classic);
    let tenure = group.live[&0].clone();
    let mut waiting = vec![group.commit(&tenure)];
    group.answer(Steady, Some(RebalanceInProgress));
    while group.call(Rebalance).is_none() {
        assert!(waiting.len() < 5);
        waiting.push(group.commit(&tenure));
        if group.call(Steady).is_some() { group.answer(Steady, None) } else { group.sleep() }
    }
}

#[test]
fn a_member_that_is_cut_off_during_a_join_stops_when_its_session_ends() {
    let mut group = settled(Classic);
    group.rebalance_to(&[0, 1, 2]);
    // The join may take long, as long as heartbeats are answered.
    let end = group.now + SESSION * 5;
    while group.now < end {
        group.sleep();
        group.answer(Steady, Some(RebalanceInProgress));
    }
    assert_eq!(group.lost, 0);
    while group.lost == 0 {
        group.sleep();
    }
    assert_eq!(group.now, group.accepted + SESSION);
}

#[test]
fn an_error_about_a_replaced_generation_is_ignored() {
    let mut group = settled(Classic);
    group.rebalance_to(&[0, 1, 2]);
    group.sleep();
    [Rebalance, Rebalance].into_iter().for_each(|role| group.answer(role, None));
    assert!(matches!(group.call(Steady), Some(Call::Heartbeat(request)) if request.generation_id == 1));
    group.answer(Steady, Some(IllegalGeneration));
    assert_eq!((group.lost, group.owned()), (0, vec![0, 1, 2]));
}

#[test]
fn a_change_to_an_eager_assignor_ends_tenures_before_the_sync_and_later_rebalances_revoke_all() {
    let mut group = settled(Classic);
    group.assignor = "range";
    group.rebalance_to(&[0, 1]);
    group.answer(Rebalance, None);
    assert_eq!(group.lost, 3);
    group.run_for(SESSION);
    group.rebalance_to(&[0, 1]);
    assert!(group.revoking.len() == 2 && group.call(Rebalance).is_none());
}

#[test]
fn a_leader_starts_the_second_round_if_the_giver_never_does() {
    let mut group = Harness::new(Classic, None);
    let member = |id: &'static str, owned: i32| {
        let owned = (0..owned).map(|index| TopicPartition::new("t", index)).collect();
        let subscription = Subscription { topics: ["t".into()].into(), owned, generation: 1 };
        JoinGroupResponseMember::default().with_member_id(id.into()).with_metadata(subscription.encode(true))
    };
    let joined = JoinGroupResponse::default()
        .with_member_id("me".into())
        .with_leader("me".into())
        .with_generation_id(2)
        .with_protocol_name(Some("cooperative-sticky".into()))
        .with_members(vec![member("me", 0), member("giver", PARTITIONS)]);
    for answer in [Answer::Join(joined), Answer::Count([("t".into(), PARTITIONS)].into())] {
        group.reply(Rebalance, Ok(answer));
    }
    group.target.clear();
    group.answer(Rebalance, None);
    let start = group.now;
    while group.call(Rebalance).is_none() {
        group.sleep();
        group.answer(Steady, None);
    }
    assert_eq!(group.now, start + SESSION);
}

#[test]
fn a_target_that_changes_twice_during_a_revocation_is_reached_step_by_step() {
    let mut group = settled(Consumer);
    let first = group.live[&2].clone();
    for target in [&[0, 1][..], &[0], &[0, 2, 3]] {
        group.rebalance_to(target);
        assert_eq!(group.revoking, std::slice::from_ref(&first));
    }
    group.release();
    assert_eq!(group.revoking[0].partition.partition, 1);
    group.release();
    assert!(group.owned() == [0, 2, 3] && group.live[&2].id != first.id);
}

#[test]
fn no_assignment_means_unchanged_and_an_empty_one_means_nothing() {
    let mut group = settled(Consumer);
    group.sleep();
    let unchanged = ConsumerGroupHeartbeatResponse::default().with_member_epoch(1).with_heartbeat_interval_ms(3_000);
    group.reply(Steady, Ok(Answer::Reconcile(unchanged)));
    assert!(group.revoking.is_empty());
    group.rebalance_to(&[]);
    assert_eq!(group.revoking.len(), 3);
}

#[test]
fn a_partition_that_metadata_lacks_waits_without_blocking_the_others() {
    for protocol in [Classic, Consumer] {
        let mut group = settled(protocol);
        group.rebalance_to(&[0, 1, 2, 3, PARTITIONS]);
        group.run_for(SESSION);
        assert!(group.owned() == [0, 1, 2, 3] && group.machine.wants_metadata());
        group.machine.metadata(|_| Some((TOPIC_ID, PARTITIONS + 1)));
        group.turn();
        assert!(group.owned() == [0, 1, 2, 3, PARTITIONS] && !group.machine.wants_metadata());
    }
}

#[test]
fn a_leave_follows_the_heartbeat_in_flight_and_gives_up_in_time() {
    let mut group = settled(Consumer);
    group.sleep();
    group.leave();
    group.answer(Steady, None);
    assert!(matches!(group.call(Steady), Some(Call::Reconcile(request)) if request.member_epoch == -1));
    let start = group.now;
    while !group.machine.has_ended() {
        group.cut(Steady);
        group.sleep();
    }
    assert_eq!(group.now, start + LEAVE_LIMIT);
}

#[test]
fn a_leave_does_not_wait_for_a_pending_join() {
    let mut group = settled(Classic);
    group.rebalance_to(&[0]);
    group.leave();
    assert!(group.call(Rebalance).is_none() && matches!(group.call(Steady), Some(Call::Leave { .. })));
}

#[test]
fn a_refusal_that_cannot_pass_names_the_setting() {
    for (protocol, code, setting) in [
        (Classic, InconsistentGroupProtocol, "partition.assignment.strategy=cooperative-sticky,range"),
        (Classic, InvalidSessionTimeout, "session.timeout.ms=9000"),
        (Classic, FencedInstanceId, "group.instance.id=one"),
        (Classic, GroupAuthorizationFailed, "ACL"),
        (Consumer, UnsupportedVersion, "group.protocol=classic"),
        (Consumer, UnsupportedAssignor, "group.remote.assignor"),
    ] {
        let mut group = Harness::new(protocol, Some("one"));
        group.answer(if protocol == Classic { Rebalance } else { Steady }, Some(code));
        let message = group.failure.expect("a failure").to_string();
        assert!(message.contains(setting) && group.machine.has_ended(), "{message}");
    }
}

#[test]
fn tenures_of_a_topic_that_the_coordinator_has_replaced_end_without_a_commit() {
    let mut group = settled(Consumer);
    let successor = Uuid::from_u128(2);
    let topic = TopicPartitions::default().with_topic_id(successor).with_partitions(vec![0]);
    let assignment = Assignment::default().with_topic_partitions(vec![topic]);
    group.sleep();
    let response = ConsumerGroupHeartbeatResponse::default().with_member_epoch(2).with_assignment(Some(assignment));
    group.reply(Steady, Ok(Answer::Reconcile(response)));
    assert!(group.lost == 3 && group.live.is_empty() && group.machine.wants_metadata());
    group.machine.metadata(|_| Some((successor, 1)));
    group.turn();
    assert_eq!(group.live[&0].topic_id, successor);
}

#[test]
fn a_member_that_is_dropped_while_its_join_is_pending_stops_at_the_next_heartbeat() {
    let mut group = settled(Classic);
    group.rebalance_to(&[0, 1, 2]);
    group.sleep();
    group.answer(Steady, Some(UnknownMemberId));
    assert_eq!(group.lost, 3);
}

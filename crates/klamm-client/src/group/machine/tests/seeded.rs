use ResponseError::*;

use super::*;

const ERRORS: [ResponseError; 8] = [
    RebalanceInProgress,
    RebalanceInProgress,
    IllegalGeneration,
    UnknownMemberId,
    FencedMemberEpoch,
    StaleMemberEpoch,
    NotCoordinator,
    CoordinatorLoadInProgress,
];

/// The harness checks each step. After the faults, the member must own its share and have answered every commit.
#[test]
fn promises_hold_through_any_faults_and_the_member_recovers() {
    let (mut stored, mut refused) = (0, 0);
    for seed in 0..600 {
        let random = &mut fastrand::Rng::with_seed(seed);
        let protocol = if seed % 2 == 0 { GroupProtocol::Classic } else { GroupProtocol::Consumer };
        let mut group = Harness::new(protocol, (seed % 3 == 0).then_some("one"));
        let (mut tenures, mut commits) = (Vec::new(), Vec::new());
        for _ in 0..300 {
            let role = ConnectionRole::BOTH[random.usize(..2)];
            match random.u8(..24) {
                0 => group.cut(role),
                1 | 2 => group.answer(role, random.choice(ERRORS)),
                3 | 4 => group.release(),
                5 => {
                    group.target = (0..PARTITIONS).filter(|_| random.bool()).collect();
                    group.generation += 1;
                    group.assignor = if random.u8(..5) == 0 { "range" } else { "cooperative-sticky" };
                }
                6..10 => {
                    let limit = if random.u8(..20) == 0 { 12_000 } else { 700 };
                    group.now += Duration::from_millis(random.u64(..limit));
                    group.turn();
                }
                10..13 => {
                    tenures.extend(group.live.values().cloned());
                    if let Some(tenure) = random.choice(tenures.iter().rev().take(8)) {
                        commits.push((tenure.partition.partition, group.commit(tenure)));
                    }
                }
                _ => group.answer(role, None),
            }
        }

        for _ in 0..2 {
            group.run_for(SESSION);
            group.release();
        }
        group.run_for(SESSION);
        group.rebalance_to(&[1, 4]);
        for _ in 0..3 {
            group.run_for(SESSION);
            group.release();
        }
        assert_eq!(group.owned(), [1, 4], "seed {seed}");
        for (partition, (offset, mut results)) in commits {
            match &results.try_recv().expect("an answer")[..] {
                [Ok(())] if group.stored[&partition] >= offset => stored += 1,
                [Err(error)] if error.kind() == ErrorKind::Closed => refused += 1,
                other => panic!("seed {seed}: {other:?}"),
            }
        }
    }
    assert!(stored > 1_000 && refused > 1_000, "the seeds must reach both ends: {stored}, {refused}");
}

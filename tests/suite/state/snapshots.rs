//! A snapshot saves time, and never changes a value.

use std::fs;
use std::path::{Path, PathBuf};

use support::Api;

use super::Bank;

fn file(dir: &Path) -> PathBuf {
    fs::read_dir(dir).unwrap().next().expect("there is a snapshot").unwrap().path()
}

/// Starts on the snapshots in `dir`, and says whether the changelog was read from its start.
async fn restore(bank: &Bank, dir: &Path, expected: [Option<i64>; 2]) -> bool {
    let requests = bank.kafka.observe();
    let handle = bank.start(&[("klamm.state.dir", dir.to_str().unwrap())]).await;
    for (key, total) in ["a", "b"].into_iter().zip(expected) {
        bank.assert_total(&handle, key, total).await;
    }
    handle.shutdown().await.unwrap();
    requests.count(|it| it.api() == Api::Fetch && it.offset(&bank.changelog, 0) == Some(0)) > 0
}

#[tokio::test]
async fn a_snapshot_that_is_sound_or_stale_is_used_and_one_that_is_torn_or_foreign_is_not() {
    let [own, foreign] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (bank, other) = tokio::join!(Bank::new(1), Bank::new(1));
    let settings = [&own, &foreign].map(|dir| [("klamm.state.dir", dir.path().to_str().unwrap())]);
    tokio::join!(bank.run(&settings[0], &[("a", 5), ("b", 1)]), other.run(&settings[1], &[("a", 9), ("b", 9)]));
    assert!(!restore(&bank, own.path(), [Some(5), Some(1)]).await);

    bank.run(&[], &[("a", 2), ("b", -1)]).await;
    assert!(!restore(&bank, own.path(), [Some(7), None]).await);

    let path = file(own.path());
    let sound = fs::read(&path).unwrap();
    let mut flipped = sound.clone();
    flipped[sound.len() / 2] ^= 1;
    for bytes in [sound[..sound.len() - 1].to_vec(), flipped, fs::read(file(foreign.path())).unwrap()] {
        fs::write(&path, bytes).unwrap();
        assert!(restore(&bank, own.path(), [Some(7), None]).await);
    }
}

#[tokio::test]
async fn a_directory_that_cannot_be_written_costs_only_time() {
    let bank = Bank::new(1).await;
    let not_a_directory = tempfile::NamedTempFile::new().unwrap();
    let dir = not_a_directory.path().join("state");
    bank.run(&[("klamm.state.dir", dir.to_str().unwrap())], &[("a", 5)]).await;
    assert!(restore(&bank, &dir, [Some(5), None]).await);
}

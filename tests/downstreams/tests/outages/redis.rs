//! redis, in two versions, on a real Redis.

use klamm::FailureKind;
use redis::aio::{ConnectionManager, ConnectionManagerConfig};

use crate::server::Server;
use crate::{assert_kind, assert_outage, survives_a_restart};

fn url(server: &Server) -> String {
    format!("redis://127.0.0.1:{}/", server.port)
}

#[tokio::test]
async fn a_restart_under_a_connection_manager_makes_no_dead_letter() {
    let mut server = Server::redis().await;
    let config = ConnectionManagerConfig::new().set_number_of_retries(1);
    let manager = ConnectionManager::new_with_config(redis::Client::open(url(&server)).unwrap(), config).await.unwrap();
    survives_a_restart(&mut server, move || {
        let mut manager = manager.clone();
        async move { Ok(redis::cmd("INCR").arg("booked").exec_async(&mut manager).await?) }
    })
    .await;
}

#[tokio::test]
async fn a_restart_under_an_older_version_makes_no_dead_letter() {
    let mut server = Server::redis().await;
    let client = redis_old::Client::open(url(&server)).unwrap();
    survives_a_restart(&mut server, move || {
        let client = client.clone();
        async move {
            let mut connection = client.get_multiplexed_async_connection().await?;
            Ok(redis_old::cmd("BLPOP").arg("nothing").arg(0.02).exec_async(&mut connection).await?)
        }
    })
    .await;
}

#[tokio::test]
async fn a_server_that_is_full_read_only_or_gone_is_an_outage_and_a_wrong_type_is_not() {
    let mut server = Server::redis().await;
    let client = redis::Client::open(url(&server)).unwrap();
    let connection = client.get_multiplexed_async_connection().await.unwrap();
    let run = async |words: &str| {
        let mut command = redis::Cmd::new();
        command.arg(words.split(' ').collect::<Vec<_>>()).exec_async(&mut connection.clone()).await
    };
    run("SET name text").await.unwrap();
    assert_kind(FailureKind::Transient, async || run("INCR name").await.unwrap_err()).await;
    assert_kind(FailureKind::Transient, async || run("LPUSH name 1").await.unwrap_err()).await;

    let nowhere = crate::server::unused_port();
    let replica = format!("REPLICAOF 127.0.0.1 {}", nowhere.local_addr().unwrap().port());
    for (breaks, mends) in [("CONFIG SET maxmemory 1", "CONFIG SET maxmemory 0"), (&*replica, "REPLICAOF NO ONE")] {
        run(breaks).await.unwrap();
        assert_outage(async || run("SET name other").await.unwrap_err()).await;
        run(mends).await.unwrap();
    }

    server.stop().await;
    assert_outage(async || run("PING").await.unwrap_err()).await;
    assert_outage(async || client.get_multiplexed_async_connection().await.unwrap_err()).await;
}

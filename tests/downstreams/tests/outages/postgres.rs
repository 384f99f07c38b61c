//! sqlx, tokio-postgres, bb8 and deadpool, on a real Postgres.

use std::time::Duration;

use bb8_postgres::PostgresConnectionManager;
use klamm::FailureKind;
use sqlx::postgres::PgPoolOptions;
use tokio_postgres::{Client, NoTls};

use crate::server::Server;
use crate::{assert_kind, assert_outage, survives_a_restart};

const POOL_TIMEOUT: Duration = Duration::from_millis(500);
const WORK: &str = "select pg_sleep(0.02)";

fn url(server: &Server) -> String {
    format!("postgres://klamm@127.0.0.1:{}/postgres", server.port)
}

async fn connect(url: &str) -> Result<Client, tokio_postgres::Error> {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await?;
    tokio::spawn(connection);
    Ok(client)
}

fn sqlx_pool(server: &Server) -> sqlx::PgPool {
    PgPoolOptions::new().max_connections(3).acquire_timeout(POOL_TIMEOUT).connect_lazy(&url(server)).unwrap()
}

fn bb8_pool(server: &Server) -> bb8::Pool<PostgresConnectionManager<NoTls>> {
    let manager = PostgresConnectionManager::new(url(server).parse().unwrap(), NoTls);
    bb8::Pool::builder().max_size(3).connection_timeout(POOL_TIMEOUT).build_unchecked(manager)
}

fn deadpool(server: &Server, size: usize) -> deadpool_postgres::Pool {
    let manager = deadpool_postgres::Manager::new(url(server).parse().unwrap(), NoTls);
    let pool = deadpool_postgres::Pool::builder(manager).max_size(size).runtime(deadpool_postgres::Runtime::Tokio1);
    pool.wait_timeout(Some(POOL_TIMEOUT)).build().unwrap()
}

#[tokio::test]
async fn a_restart_under_sqlx_makes_no_dead_letter() {
    let mut server = Server::postgres().await;
    let pool = sqlx_pool(&server);
    survives_a_restart(&mut server, move || {
        let pool = pool.clone();
        async move { Ok(sqlx::query(WORK).execute(&pool).await.map(drop)?) }
    })
    .await;
}

#[tokio::test]
async fn a_restart_under_tokio_postgres_makes_no_dead_letter() {
    let mut server = Server::postgres().await;
    let url = url(&server);
    survives_a_restart(&mut server, move || {
        let url = url.clone();
        async move { Ok(connect(&url).await?.batch_execute(WORK).await?) }
    })
    .await;
}

#[tokio::test]
async fn a_restart_under_bb8_makes_no_dead_letter() {
    let mut server = Server::postgres().await;
    let pool = bb8_pool(&server);
    survives_a_restart(&mut server, move || {
        let pool = pool.clone();
        async move { Ok(pool.get().await?.batch_execute(WORK).await?) }
    })
    .await;
}

#[tokio::test]
async fn a_restart_under_deadpool_makes_no_dead_letter() {
    let mut server = Server::postgres().await;
    let pool = deadpool(&server, 3);
    survives_a_restart(&mut server, move || {
        let pool = pool.clone();
        async move { Ok(pool.get().await?.batch_execute(WORK).await?) }
    })
    .await;
}

#[tokio::test]
async fn errors_with_no_source_are_known_however_they_are_wrapped() {
    let mut server = Server::postgres().await;
    let client = connect(&url(&server)).await.unwrap();
    let full = deadpool(&server, 1);
    let _taken = full.get().await.unwrap();
    assert_outage(async || full.get().await.unwrap_err()).await;

    let mut crowd = Vec::new();
    while let Ok(client) = connect(&url(&server)).await {
        crowd.push(client);
    }
    assert_outage(async || connect(&url(&server)).await.unwrap_err()).await;

    server.stop().await;
    assert_outage(async || client.batch_execute(WORK).await.unwrap_err()).await;
    assert_outage(async || sqlx_pool(&server).acquire().await.unwrap_err()).await;
    assert_outage(async || bb8_pool(&server).get_owned().await.unwrap_err()).await;
}

#[tokio::test]
async fn a_state_is_overload_unless_a_record_can_cause_it() {
    let server = Server::postgres().await;
    let client = connect(&url(&server)).await.unwrap();
    let pool = PgPoolOptions::new().connect(&url(&server)).await.unwrap();
    let states = [
        (FailureKind::Overloaded, ["57P01", "57P03", "53300", "53100", "25006", "08006"]),
        (FailureKind::Transient, ["23505", "22P02", "22003", "40001", "08P01", "54000"]),
    ];
    for (kind, state) in states.into_iter().flat_map(|(kind, states)| states.map(|state| (kind, state))) {
        let raise = format!("do $$ begin raise 'PoolTimedOut' using errcode = '{state}'; end $$");
        assert_kind(kind, async || client.batch_execute(&raise).await.unwrap_err()).await;
        assert_kind(kind, async || sqlx::raw_sql(sqlx::AssertSqlSafe(&*raise)).execute(&pool).await.unwrap_err()).await;
    }
}

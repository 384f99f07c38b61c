//! SASL, and sessions that expire.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::MetadataRequest;
use klamm::Config;
use klamm_client::cluster::Cluster;
use support::{eventually, within};
use tokio::time::{Instant, sleep};

use crate::secured::{PASSWORD, PLAINTEXT, SASL_PLAINTEXT, SASL_SSL, SESSION_MS, Secured};

const SESSION: Duration = Duration::from_millis(SESSION_MS);

/// An unsigned token for Alice, which the broker's default validator takes.
pub fn token(seconds_left: i64) -> String {
    let now = jiff::Timestamp::now().as_second();
    let claims = serde_json::json!({ "sub": "alice", "iat": now - 600, "exp": now + seconds_left });
    format!("{}.{}.", URL_SAFE_NO_PAD.encode(r#"{"alg":"none"}"#), URL_SAFE_NO_PAD.encode(claims.to_string()))
}

fn oauth(secured: &Secured) -> Config {
    secured
        .config(SASL_SSL, &["security.protocol=SASL_SSL", "sasl.mechanism=OAUTHBEARER", "ssl.ca.location=DIR/ca.crt"])
}

pub async fn each_password_mechanism_runs_a_pipeline(secured: &Secured) {
    secured.admits(secured.login("PLAIN", "alice", PASSWORD)).await;
    secured.admits(secured.login("SCRAM-SHA-256", "alice", PASSWORD)).await;
    secured.admits(secured.login("SCRAM-SHA-512", "alice", PASSWORD)).await;
    let jaas = format!(
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\n  \
         username=\"alice\" password=\"{PASSWORD}\";"
    );
    let java =
        secured.config(SASL_PLAINTEXT, &["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=SCRAM-SHA-256", &jaas]);
    secured.admits(java.clone()).await;
    secured.admits(java.set("klamm.engine", "rskafka").unwrap()).await;
}

pub async fn a_refused_login_or_the_wrong_protocol_fails_the_start(secured: &Secured) {
    let unencrypted = |bootstrap: &str, mechanism| {
        let config = secured.login(mechanism, "alice", PASSWORD).set("bootstrap.servers", bootstrap).unwrap();
        config.set("security.protocol", "SASL_PLAINTEXT").unwrap()
    };
    let only_tls13 = secured.login("PLAIN", "alice", PASSWORD).set("ssl.enabled.protocols", "TLSv1.3").unwrap();
    let cases: [(_, &[&str]); 10] = [
        (secured.login("PLAIN", "alice", "s3cr3t-wrong"), &["Invalid username or password", "sasl.password"]),
        (secured.login("SCRAM-SHA-256", "alice", "s3cr3t-wrong"), &["invalid credentials", "sasl.password"]),
        (secured.login("SCRAM-SHA-512", "nobody", PASSWORD), &["invalid credentials", "sasl.username"]),
        (oauth(secured).oauth_token(async || Ok(token(-300))), &["invalid_token", "Config::oauth_token"]),
        (oauth(secured).oauth_token(async || Err("the vault is sealed".into())), &["the vault is sealed"]),
        (unencrypted(SASL_PLAINTEXT, "PLAIN"), &["set sasl.mechanism", "SCRAM-SHA-256"]),
        (unencrypted(PLAINTEXT, "PLAIN"), &["does not use SASL", "security.protocol"]),
        (secured.config(SASL_PLAINTEXT, &[]), &["requires SASL", "security.protocol"]),
        (only_tls13, &["TLS"]),
        (oauth(secured).oauth_token(std::future::pending), &["timed out", "Config::oauth_token"]),
    ];
    futures_util::future::join_all(cases.map(|(config, words)| secured.refuses(config, words))).await;
}

pub async fn oauth_tokens_come_from_the_programs_runtime_or_from_a_file(secured: &Secured) {
    let ours = tokio::runtime::Handle::current().id();
    let callback = async move || match tokio::runtime::Handle::current().id() == ours {
        true => Ok(token(600)),
        false => Err("called on another runtime".into()),
    };
    secured.admits(oauth(secured).set("sasl.oauthbearer.extensions", "cluster=a").unwrap().oauth_token(callback)).await;

    let file = secured.certificates.dir().join("token");
    std::fs::write(&file, token(600) + "\n").unwrap();
    let config = oauth(secured).set("sasl.oauthbearer.token.endpoint.url", format!("file://{}", file.display()));
    Cluster::connect(&config.unwrap()).await.unwrap();
}

pub async fn a_session_is_renewed_on_its_own_socket_with_a_fresh_token(secured: &Secured) {
    let asked = Arc::new(AtomicUsize::new(0));
    let counter = asked.clone();
    let config = oauth(secured).oauth_token(async move || {
        counter.fetch_add(1, SeqCst);
        Ok(token(600))
    });
    let cluster = Cluster::connect(&config).await.unwrap();
    let request = MetadataRequest::default().with_topics(Some(Vec::new()));
    // A machine that stalls for a second can lose a session, so a connection gets more than one chance.
    within("one connection to outlive three sessions", async {
        loop {
            let (connection, before) = (cluster.any().await.unwrap(), asked.load(SeqCst));
            let began = Instant::now();
            while connection.send(&request).await.is_ok() {
                if began.elapsed() > 3 * SESSION {
                    return assert!(asked.load(SeqCst) > before);
                }
                sleep(Duration::from_millis(100)).await;
            }
        }
    })
    .await;
}

pub async fn expiring_sessions_cause_no_rebalance_and_lose_no_dead_letter(secured: &Secured) {
    let job = secured.job().await;
    let config = secured.login("SCRAM-SHA-512", "alice", PASSWORD).set("heartbeat.interval.ms", 300).unwrap();
    job.send([job.garbage()]).await;
    let pipeline = job.pipeline(|_| Ok(())).spawn(config).await.unwrap();
    job.wait_committed(0, 1).await;
    let rebalances = pipeline.status().rebalances;

    // The producer's connection is idle meanwhile, so its session is long over when the second letter is due.
    let (began, mut next) = (Instant::now(), 1);
    while began.elapsed() < 6 * SESSION {
        job.send([job.good(next)]).await;
        next += 1;
        sleep(Duration::from_millis(100)).await;
    }
    job.send([job.garbage()]).await;
    job.wait_committed(0, next + 1).await;
    assert_eq!(pipeline.status().rebalances, rebalances);
    pipeline.shutdown().await.unwrap();
    assert_eq!(job.calls.handled(0), Vec::from_iter(1..next));
    assert_eq!(job.reasons().await, [(0, "undecodable".into()), (next, "undecodable".into())]);
}

pub async fn an_identity_providers_outage_stops_nothing(secured: &Secured) {
    let (down, failures) = (Arc::new(AtomicBool::new(false)), Arc::new(AtomicUsize::new(0)));
    let (is_down, failed) = (down.clone(), failures.clone());
    // It fails outright, and also hands out tokens that the broker refuses.
    let config =
        oauth(secured).oauth_token(async move || match is_down.load(SeqCst).then(|| failed.fetch_add(1, SeqCst)) {
            None => Ok(token(600)),
            Some(count) if count % 2 == 0 => Ok(token(-300)),
            Some(_) => Err("the provider is down".into()),
        });
    let job = secured.job().await;
    job.send([job.good(0)]).await;
    let pipeline = job.pipeline(|_| Ok(())).spawn(config.set("heartbeat.interval.ms", 300).unwrap()).await.unwrap();
    job.wait_committed(0, 1).await;

    down.store(true, SeqCst);
    sleep(SESSION).await;
    job.send([job.garbage(), job.good(2)]).await;
    eventually("logins to fail", async || failures.load(SeqCst) >= 30).await;
    down.store(false, SeqCst);
    job.wait_committed(0, 3).await;
    pipeline.shutdown().await.unwrap();
    assert!(job.calls.handled(0).ends_with(&[2]));
    assert!(job.reasons().await.iter().all(|(offset, _)| *offset == 1));
}

//! Tokens from an identity provider, by the client credentials grant.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Form, Json, Router};
use serde_json::json;
use support::{Job, Kafka, unique};

use crate::sasl::token;
use crate::secured::{PLAINTEXT, SASL_SSL, Secured};

pub async fn a_java_file_logs_in_to_the_brokers_and_the_registry_with_one_token(secured: &Secured) {
    let kafka = Kafka::at(PLAINTEXT).await;
    let token = token(600);
    kafka.registry().require_header("authorization", format!("Bearer {token}"));
    let given = Arc::new(AtomicUsize::new(0));
    let count = given.clone();
    let grant = async move |headers: HeaderMap, Form(form): Form<BTreeMap<String, String>>| {
        // "shop:s3cr3t"
        if headers["authorization"] != "Basic c2hvcDpzM2NyM3Q="
            || form["grant_type"] != "client_credentials"
            || form["scope"] != "kafka read"
        {
            return (StatusCode::UNAUTHORIZED, Json(json!({"error": "invalid_client"})));
        }
        count.fetch_add(1, SeqCst);
        (StatusCode::OK, Json(json!({"access_token": token, "expires_in": 600})))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/token", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().route("/token", post(grant))).into_future());

    let brokers = format!(
        "security.protocol=SASL_SSL\nssl.ca.location=DIR/ca.crt\nsasl.mechanism=OAUTHBEARER\n\
         sasl.oauthbearer.token.endpoint.url={url}\n\
         sasl.login.callback.handler.class=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginCallbackHandler\n\
         sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required \
         clientId='shop' clientSecret='s3cr3t' scope='kafka read';"
    );
    let own = format!(
        "bearer.auth.credentials.source=OAUTHBEARER\nbearer.auth.issuer.endpoint.url={url}\n\
         bearer.auth.client.id=shop\nbearer.auth.client.secret=s3cr3t\nbearer.auth.scope=kafka read"
    );
    for registry in ["bearer.auth.credentials.source=SASL_OAUTHBEARER_INHERIT", &own] {
        let job = Job::on(&kafka, &kafka.topic("payments", 1).await, &unique("group"));
        job.send([job.good(0), job.garbage()]).await;
        let config = secured.config(SASL_SSL, &[&brokers, registry]).schema_registry(kafka.registry().url());
        let summary = support::within("the run", job.pipeline(|_| Ok(())).run_to_end(config)).await.unwrap();
        assert_eq!((summary.handled, summary.dead_lettered), (1, 1));
        assert!(given.swap(0, SeqCst) <= 2, "connections share a token");
    }
    let wrong = secured.config(SASL_SSL, &[&brokers.replace("s3cr3t", "s3cr3t-wrong")]);
    secured.refuses(wrong, &["401", "invalid_client", "sasl.oauthbearer.token.endpoint.url"]).await;
}

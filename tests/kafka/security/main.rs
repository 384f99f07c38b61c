//! Tests on Apache Kafka: TLS, SASL and ACLs. And the schema registry behind each kind of authentication.

mod acls;
mod https;
mod oidc;
mod registry;
mod sasl;
mod secured;
mod stores;
mod tls;

use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use secured::Secured;

/// Runs the named checks side by side, and lists those that failed.
macro_rules! all_of {
    ($shared:expr; $($check:path),* $(,)?) => {{
        let checks = [$(async {
            AssertUnwindSafe($check(&$shared)).catch_unwind().await.err().map(|_| stringify!($check))
        }.boxed_local()),*];
        let failed: Vec<_> = join_all(checks).await.into_iter().flatten().collect();
        assert!(failed.is_empty(), "failed: {failed:#?}");
    }};
}

/// One test, since a broker takes longer to start than most of these take to run.
#[tokio::test(flavor = "multi_thread")]
async fn a_secured_broker_admits_the_right_clients_and_tells_the_others_why_not() {
    let secured = Secured::start().await;
    all_of!(secured;
        tls::mutual_tls_works_from_files_and_text_in_both_dialects,
        stores::javas_stores_and_encrypted_keys_open_and_a_wrong_password_is_named,
        oidc::a_java_file_logs_in_to_the_brokers_and_the_registry_with_one_token,
        tls::an_untrusted_broker_or_client_fails_the_start,
        tls::host_names_are_checked_unless_that_is_turned_off,
        tls::a_renewed_client_certificate_is_used_without_a_restart,
        sasl::each_password_mechanism_runs_a_pipeline,
        sasl::a_refused_login_or_the_wrong_protocol_fails_the_start,
        sasl::oauth_tokens_come_from_the_programs_runtime_or_from_a_file,
    );
    all_of!(secured;
        sasl::a_session_is_renewed_on_its_own_socket_with_a_fresh_token,
        sasl::expiring_sessions_cause_no_rebalance_and_lose_no_dead_letter,
        sasl::an_identity_providers_outage_stops_nothing,
        acls::each_missing_acl_is_named_and_the_documented_ones_suffice,
    );
}

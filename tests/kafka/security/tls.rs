//! TLS and mutual TLS.

use klamm::Config;
use klamm_client::cluster::Cluster;
use support::stdout;
use tokio::process::Command;

use crate::secured::{PLAINTEXT, SSL, Secured, names};

const TLS: &str = "security.protocol=SSL";
const CA: &str = "ssl.ca.location=DIR/ca.crt";
const CAROL: &str = "ssl.keystore.location=DIR/carol.pem";

pub async fn mutual_tls_works_from_files_and_text_in_both_dialects(secured: &Secured) {
    let text = |name| secured.certificates.text(name);
    let librdkafka = [TLS, CA, "ssl.certificate.location=DIR/carol.crt", "ssl.key.location=DIR/carol.key"];
    secured.admits(secured.config(SSL, &librdkafka)).await;

    let continued = |property: &str, name| format!("{property}={}", text(name).trim().replace('\n', " \\\n    "));
    let java_files =
        [TLS, "ssl.truststore.type=PEM", "ssl.truststore.location=DIR/ca.crt", "ssl.keystore.type=PEM", CAROL];
    let java_text = [
        TLS,
        &continued("ssl.truststore.certificates", "ca.crt"),
        &continued("ssl.keystore.certificate.chain", "carol.crt"),
        &continued("ssl.keystore.key", "carol.key"),
    ];
    // As Windows saves it, as a one-line variable holds it, and as it is.
    let librdkafka_text = [
        ("ssl.ca.pem", format!("\u{feff}{}", text("ca.crt").replace('\n', "\r\n"))),
        ("ssl.certificate.pem", text("carol.crt").replace('\n', "\\n")),
        ("ssl.key.pem", text("carol.key")),
    ];
    let set = |config: Config, (name, value): &(&str, String)| config.set(name, value).unwrap();
    let librdkafka_text = librdkafka_text.iter().fold(secured.config(SSL, &[TLS]), set);
    for config in [secured.config(SSL, &java_files), secured.config(SSL, &java_text), librdkafka_text] {
        Cluster::connect(&config).await.unwrap();
    }
}

pub async fn an_untrusted_broker_or_client_fails_the_start(secured: &Secured) {
    let mut encrypt = Command::new("openssl");
    encrypt.args("pkey -in carol.key -out locked.key -aes256 -passout pass:s3cr3t".split(' '));
    stdout(encrypt.current_dir(secured.certificates.dir())).await;
    let cases: [(_, &[&str], &[&str]); 9] = [
        // With no CA named, the system's roots are the ones that do not know this broker.
        (SSL, &[TLS, CAROL], &["ssl.ca.location"]),
        (SSL, &[TLS, CAROL, "ssl.ca.location=DIR/stranger.crt"], &["not trusted", "ssl.ca.location"]),
        (SSL, &[TLS, CA], &["mutual TLS", "ssl.certificate.location"]),
        (SSL, &[TLS, CA, "ssl.keystore.location=DIR/stranger.pem"], &["mutual TLS", "ssl.certificate.location"]),
        (SSL, &[TLS, CA, CAROL, "ssl.key.location=DIR/stranger.key"], &["does not belong", "ssl.key.location"]),
        (SSL, &[TLS, CA, CAROL, "ssl.key.location=DIR/locked.key"], &["encrypted", "ssl.key.password"]),
        (SSL, &[TLS, "ssl.ca.location=DIR/absent.crt"], &["cannot read", "absent.crt", "ssl.ca.location"]),
        (SSL, &[], &["TLS", "security.protocol"]),
        (PLAINTEXT, &[TLS, CA], &["does not use TLS", "security.protocol"]),
    ];
    let refusals = cases.map(|(bootstrap, lines, words)| secured.refuses(secured.config(bootstrap, lines), words));
    futures_util::future::join_all(refusals).await;
}

pub async fn host_names_are_checked_unless_that_is_turned_off(secured: &Secured) {
    let by_name = SSL.replace("127.0.0.1", "localhost");
    let off = "ssl.endpoint.identification.algorithm=";
    secured.refuses(secured.config(&by_name, &[TLS, CA, CAROL]), &["localhost", off]).await;
    Cluster::connect(&secured.config(&by_name, &[TLS, CA, CAROL, off])).await.unwrap();
    let other_ca = secured.config(&by_name, &[TLS, "ssl.ca.location=DIR/stranger.crt", CAROL, off]);
    secured.refuses(other_ca, &["not trusted"]).await;
}

pub async fn a_renewed_client_certificate_is_used_without_a_restart(secured: &Secured) {
    let mount = |text: String| std::fs::write(secured.certificates.dir().join("mounted.pem"), text).unwrap();
    mount(secured.certificates.text("carol.pem"));
    let config = secured.config(SSL, &[TLS, CA, "ssl.keystore.location=DIR/mounted.pem"]);
    let cluster = Cluster::connect(&config).await.unwrap();
    let broker = &cluster.brokers()[&1];

    mount("half written".into());
    cluster.dial(&broker.host, broker.port).await.unwrap();
    // Only a certificate that the broker refuses can show which one was sent.
    mount(secured.certificates.text("stranger.pem"));
    names(cluster.dial(&broker.host, broker.port).await.unwrap_err(), &["mutual TLS"]);
}

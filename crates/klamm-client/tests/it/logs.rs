//! What configuration logs.

use klamm_client::config::Config;
use tempfile::NamedTempFile;

use crate::net::names;

#[test]
fn what_is_ignored_is_logged_by_name_and_never_by_value() {
    let [properties, log] = [(); 2].map(|()| NamedTempFile::new().unwrap());
    std::fs::write(&properties, "linger.ms=5\nsasl.kerberos.keytab=s3cr3t\ngroup.id=g\nmy.topic=t\ns3cr3t\nacks=all")
        .unwrap();
    let subscriber = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
    tracing::subscriber::with_default(subscriber, || Config::from_properties(&properties)).unwrap();
    let logged = std::fs::read_to_string(&log).unwrap();
    names(&logged, &["linger.ms", "sasl.kerberos.keytab", "group.id", "line 4: my.topic", "line 5: (name not shown)"]);
    assert!(!logged.contains("s3cr3t") && !logged.contains("acks"), "{logged}");
}

//! Key stores and encrypted keys, as keytool and OpenSSL make them.

use klamm_client::cluster::Cluster;
use support::stdout;
use tokio::process::Command;

use crate::secured::{SSL, Secured};

const MAKE: &str = "set -e
export JAVA_TOOL_OPTIONS=-XX:TieredStopAtLevel=1
pack() { openssl pkcs12 -export -in carol.crt -inkey carol.key -certfile ca.crt -name carol -passout pass:s3cr3t \"$@\"; }
pack -out carol.p12
pack -out old.p12 -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1
for type in jks pkcs12; do
    keytool -importcert -noprompt -file ca.crt -keystore trust.$type -storetype $type -storepass s3cr3t
done
copy() { keytool -importkeystore -srckeystore carol.p12 -srcstorepass s3cr3t -srcalias carol -deststorepass s3cr3t \"$@\"; }
copy -destkeystore carol.jks -deststoretype jks -destkeypass s3cr3t-key
copy -destkeystore java.p12 -deststoretype pkcs12
openssl pkey -in carol.key -aes256 -passout pass:s3cr3t -out pkcs8.key
openssl ec -in carol.key -aes128 -passout pass:s3cr3t -out old.key
cat pkcs8.key carol.crt >locked.pem";

pub async fn javas_stores_and_encrypted_keys_open_and_a_wrong_password_is_named(secured: &Secured) {
    stdout(Command::new("sh").args(["-c", MAKE]).current_dir(secured.certificates.dir())).await;
    let config = |lines: &str| secured.config(SSL, &["security.protocol=SSL", &lines.replace(' ', "\n")]);
    let jks = "ssl.truststore.location=DIR/trust.jks ssl.truststore.password=s3cr3t \
               ssl.keystore.location=DIR/carol.jks ssl.keystore.password=s3cr3t ssl.key.password=s3cr3t-key";
    let pkcs12 = "ssl.truststore.type=PKCS12 ssl.truststore.location=DIR/trust.pkcs12 ssl.truststore.password=s3cr3t \
                  ssl.keystore.type=PKCS12 ssl.keystore.location=DIR/java.p12 ssl.keystore.password=s3cr3t";
    let pem = "ssl.ca.location=DIR/ca.crt ssl.certificate.location=DIR/carol.crt ssl.key.location=DIR/pkcs8.key \
               ssl.key.password=s3cr3t";
    secured.admits(config(jks)).await;
    for lines in [
        pkcs12.to_owned(),
        pkcs12.replace("java.p12", "carol.p12"),
        pkcs12.replace("java.p12", "old.p12"),
        pem.to_owned(),
        pem.replace("pkcs8.key", "old.key"),
        "ssl.ca.location=DIR/ca.crt ssl.keystore.type=PEM ssl.keystore.location=DIR/locked.pem ssl.key.password=s3cr3t"
            .into(),
    ] {
        Cluster::connect(&config(&lines)).await.unwrap_or_else(|error| panic!("{lines}: {error}"));
    }
    for (lines, property) in [
        (jks, "ssl.truststore.password"),
        (jks, "ssl.keystore.password"),
        (jks, "ssl.key.password"),
        (pkcs12, "ssl.truststore.password"),
        (pkcs12, "ssl.keystore.password"),
        (pem, "ssl.key.password"),
    ] {
        secured.refuses(config(&format!("{lines} {property}=s3cr3t-wrong")), &[property]).await;
    }
}

//! Certificates and keys in PEM, from a file or from a property's own text.

use std::path::{Path, PathBuf};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Secret;
use super::file::read_text;
use super::parsed::Parsed;

/// The usual endings of Java's binary stores.
const STORE_ENDINGS: &[&str] = &["jks", "p12", "pfx", "pkcs12", "jceks"];

/// What a store is used for.
#[derive(Clone, Copy)]
pub(super) enum Holds {
    Trust,
    Identity,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Pem {
    File(PathBuf),
    Text(Secret),
}

impl Pem {
    pub(super) fn file(path: &str, holds: Holds) -> Parsed<Option<Self>> {
        if path.contains("-----BEGIN") {
            return Err("this names a file; PEM text goes in ssl.ca.pem, ssl.certificate.pem or ssl.key.pem".into());
        }
        let ending = Path::new(path).extension().unwrap_or_default();
        if STORE_ENDINGS.iter().any(|known| ending.eq_ignore_ascii_case(known)) {
            return Err(conversion(path, holds));
        }
        // With "probe", librdkafka looks for the system's roots.
        Ok((!matches!(path, "" | "probe")).then(|| Self::File(path.into())))
    }

    pub(super) fn text(text: &str) -> Option<Self> {
        (!text.is_empty()).then(|| Self::Text(text.into()))
    }

    pub(super) fn certificates(&self, holds: Holds) -> Parsed<Vec<CertificateDer<'static>>> {
        let found = match self {
            Self::File(path) if path.is_dir() => rustls_native_certs::load_certs_from_paths(None, Some(path)).certs,
            _ => {
                let found: Result<_, _> = CertificateDer::pem_slice_iter(self.read(holds)?.as_bytes()).collect();
                // The parser's own message may quote the text, which may hold a key.
                found.map_err(|_| format!("{} is damaged PEM", self.name()))?
            }
        };
        if found.is_empty() { Err(format!("{} has no \"BEGIN CERTIFICATE\" block", self.name())) } else { Ok(found) }
    }

    pub(super) fn key(&self) -> Parsed<PrivateKeyDer<'static>> {
        let text = self.read(Holds::Identity)?;
        if text.contains("BEGIN ENCRYPTED PRIVATE KEY") || text.contains("Proc-Type: 4,ENCRYPTED") {
            let path = match self {
                Self::File(path) => quoted(&path.to_string_lossy()),
                Self::Text(_) => "encrypted.pem".into(),
            };
            return Err(format!(
                "the key is encrypted; decrypt it with `openssl pkey -in {path} -out key.pem` and name that as the key"
            ));
        }
        let missing = |_| format!("{} has no intact \"BEGIN PRIVATE KEY\" block", self.name());
        PrivateKeyDer::from_pem_slice(text.as_bytes()).map_err(missing)
    }

    fn name(&self) -> String {
        match self {
            Self::File(path) => path.display().to_string(),
            Self::Text(_) => "the text".into(),
        }
    }

    fn read(&self, holds: Holds) -> Parsed<String> {
        let text = match self {
            Self::File(path) => read_text(path)?,
            Self::Text(text) => text.expose().replace("\\n", "\n"),
        };
        if let Self::File(path) = self
            && !text.contains("-----BEGIN")
            && text.contains('\u{fffd}')
        {
            return Err(conversion(&path.to_string_lossy(), holds));
        }
        // Line continuations in a properties file put a whole block on one line.
        let text = text.replace("-----BEGIN", "\n-----BEGIN").replace("-----END", "\n-----END");
        Ok(text.replace("CERTIFICATE-----", "CERTIFICATE-----\n").replace("KEY-----", "KEY-----\n"))
    }
}

/// `ssl.truststore.type` and `ssl.keystore.type`.
pub(super) fn store_type(text: &str, holds: Holds) -> Parsed<()> {
    if text.is_empty() || text.eq_ignore_ascii_case("PEM") { Ok(()) } else { Err(conversion("STORE", holds)) }
}

/// The refusal of a JKS or PKCS #12 store. keytool reads both kinds.
fn conversion(path: &str, holds: Holds) -> String {
    let path = quoted(path);
    let (command, name) = match holds {
        Holds::Trust => (format!("keytool -list -rfc -keystore {path} > ca.pem"), "ca.pem"),
        Holds::Identity => (
            format!(
                "keytool -importkeystore -srckeystore {path} -destkeystore converted.p12 -deststoretype PKCS12 \
                 && openssl pkcs12 -in converted.p12 -nodes -out client.pem"
            ),
            "client.pem",
        ),
    };
    format!(
        "klamm reads PEM, not JKS or PKCS12; convert the store with `{command}`, \
         then set its location to {name} and its type to PEM"
    )
}

/// A path as one word of a shell command.
fn quoted(path: &str) -> String {
    let plain = path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if plain { path.into() } else { format!("'{}'", path.replace('\'', "'\\''")) }
}

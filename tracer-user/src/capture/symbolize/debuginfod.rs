//! The servers that `DEBUGINFOD_URLS` names. They are sent build ids, and nothing else.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rustls::crypto::ring;
use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::units::hex;

/// A login node that cannot reach a server should say so soon.
const TO_CONNECT: Duration = Duration::from_secs(10);
/// A server may have to unpack a large package first. elfutils' own client waits as long.
const TO_ANSWER: Duration = Duration::from_secs(90);
/// The largest debug files have some gigabytes.
const TO_DOWNLOAD: Duration = Duration::from_secs(1800);

pub struct Servers {
    addresses: Vec<String>,
    agent: Agent,
}

impl Servers {
    pub fn from_environment() -> Self {
        let words = std::env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Fedora's list also has words such as `ima:enforcing`, and elfutils takes a bare host for HTTP.
        let addresses = words
            .split_whitespace()
            .filter(|word| !word.starts_with("ima:"))
            .map(|word| format!("{}{}", if word.contains("://") { "" } else { "http://" }, word.trim_end_matches('/')));
        #[expect(deprecated, reason = "it lacks post-quantum key exchange, and its successor takes minutes to build")]
        let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(Arc::new(ring::default_provider()));
        let settings = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_connect(Some(TO_CONNECT))
            .timeout_recv_response(Some(TO_ANSWER))
            .timeout_recv_body(Some(TO_DOWNLOAD));
        Self { addresses: addresses.collect(), agent: settings.build().into() }
    }

    /// Writes a build's debug file to `path`, and returns its address. `check` may refuse what a server has sent.
    /// A server that cannot be reached is not asked again.
    pub fn fetch(
        &mut self,
        id: &[u8],
        path: &Path,
        check: impl Fn(&str) -> Result<(), String>,
        problems: &mut Vec<String>,
    ) -> Option<String> {
        for server in self.addresses.clone() {
            let address = format!("{server}/buildid/{}/debuginfo", hex(id));
            match self.save(&address, path).map(|()| check(&address)) {
                Ok(Ok(())) => return Some(address),
                Ok(Err(refusal)) => problems.push(refusal),
                Err(ureq::Error::StatusCode(404)) => {}
                Err(error @ ureq::Error::StatusCode(_)) => problems.push(format!("{address} failed: {error}")),
                Err(error) => {
                    problems.push(format!("{server} failed, and was asked no more: {error}. Check DEBUGINFOD_URLS"));
                    self.addresses.retain(|other| *other != server);
                }
            }
        }
        None
    }

    fn save(&self, address: &str, path: &Path) -> Result<(), ureq::Error> {
        let mut body = self.agent.get(address).call()?.into_body().into_reader();
        io::copy(&mut body, &mut File::create(path)?)?;
        Ok(())
    }
}

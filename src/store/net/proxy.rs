//! The proxy that `https_proxy`, `http_proxy`, `all_proxy` and `no_proxy` choose for a server.

use std::io;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use url::Url;

use super::dial::{Node, ip_address};
use crate::settings::text_variable;

#[derive(Debug)]
pub struct Proxy {
    pub node: Node,
    /// For the header `proxy-authorization`.
    pub authorization: Option<String>,
}

pub fn basic_authorization(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

/// Whether it is where a cloud's machines ask for their credentials.
pub fn is_metadata_service(node: &Node) -> bool {
    match ip_address(node) {
        Some(IpAddr::V4(address)) => address.is_link_local(),
        Some(IpAddr::V6(address)) => address.segments()[..2] == [0xfd00, 0xec2],
        None => node.0 == "metadata.google.internal",
    }
}

fn is_exempt(node: &Node, no_proxy: &str) -> bool {
    let (host, address) = (node.0.to_lowercase(), ip_address(node));
    let covers = |pattern: &str| {
        let pattern = pattern.strip_suffix(&format!(":{}", node.1)).unwrap_or(pattern);
        let network = pattern.parse().or(pattern.trim_matches(['[', ']']).parse::<IpAddr>().map(IpNet::from));
        let domain = pattern.trim_start_matches(['*', '.']);
        match (network, address) {
            (Ok(network), Some(address)) => network.contains(&address),
            _ => pattern == "*" || host == domain || !domain.is_empty() && host.ends_with(&format!(".{domain}")),
        }
    };
    let is_local = host == "localhost" || address.is_some_and(|address| address.is_loopback());
    is_local || is_metadata_service(node) || no_proxy.to_lowercase().split([',', ' ']).any(covers)
}

impl Proxy {
    /// No error quotes the variable, which may hold a password.
    pub fn for_server(node: &Node, is_secure: bool) -> io::Result<Option<Self>> {
        let [lower, upper] = if is_secure { ["https_proxy", "HTTPS_PROXY"] } else { ["http_proxy", "HTTP_PROXY"] };
        let no_proxy = text_variable(&["no_proxy", "NO_PROXY"]).unwrap_or_default();
        let typed = text_variable(&[lower, upper, "all_proxy", "ALL_PROXY"]).filter(|_| !is_exempt(node, &no_proxy));
        let Some(typed) = typed else { return Ok(None) };
        let url = Url::parse(&if typed.contains("://") { typed } else { format!("http://{typed}") });
        let url = url.ok().filter(|url| url.scheme() == "http").ok_or_else(|| {
            io::Error::other(format!("{upper} or ALL_PROXY is not like http://proxy:3128: mend it, or set NO_PROXY"))
        })?;
        let [user, password] = [url.username(), url.password().unwrap_or_default()]
            .map(|part| percent_decode_str(part).decode_utf8_lossy());
        Ok(Some(Self {
            node: (url.host_str().unwrap_or_default().into(), url.port().unwrap_or(80)),
            authorization: (!user.is_empty()).then(|| basic_authorization(&user, &password)),
        }))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn no_proxy_covers_domains_networks_and_ports() {
        let no_proxy = "Example.com, .inner.test,10.0.0.0/8,*.wild.test,ported.test:9000,[fd12::1]";
        for (host, port, expected) in [
            ("example.com", 443, true),
            ("s3.example.com", 443, true),
            ("badexample.com", 443, false),
            ("inner.test", 80, true),
            ("a.wild.test", 80, true),
            ("10.1.2.3", 80, true),
            ("11.1.2.3", 80, false),
            ("ported.test", 9000, true),
            ("ported.test", 9001, false),
            ("[fd12::1]", 80, true),
            ("169.254.169.254", 80, true),
            ("127.0.0.1", 80, true),
        ] {
            assert_eq!(super::is_exempt(&(host.into(), port), no_proxy), expected, "{host}");
        }
        assert!(super::is_exempt(&("any.test".into(), 80), "*"));
        assert!(!super::is_exempt(&("any.test".into(), 80), ""));
    }
}

//! Decides which addresses `fetch` may connect to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use hopwise_protocol::tool_pattern::matches_glob;

/// IANA's special-purpose networks, multicast, and Azure's host agent address.
const NON_PUBLIC_V4_NETWORKS: [([u8; 4], u32); 15] = [
    ([0, 0, 0, 0], 8),
    ([10, 0, 0, 0], 8),
    ([100, 64, 0, 0], 10),
    ([127, 0, 0, 0], 8),
    ([168, 63, 129, 16], 32),
    ([169, 254, 0, 0], 16),
    ([172, 16, 0, 0], 12),
    ([192, 0, 0, 0], 24),
    ([192, 0, 2, 0], 24),
    ([192, 88, 99, 0], 24),
    ([192, 168, 0, 0], 16),
    ([198, 18, 0, 0], 15),
    ([198, 51, 100, 0], 24),
    ([203, 0, 113, 0], 24),
    ([224, 0, 0, 0], 3),
];
const GLOBAL_UNICAST_V6: Network = Network::from_v6_segments(0x2000, 0, 3);
/// Subnets of `GLOBAL_UNICAST_V6`: protocol assignments including Teredo, 6to4, and two for documentation.
const NON_PUBLIC_V6_NETWORKS: [Network; 4] = [
    Network::from_v6_segments(0x2001, 0, 23),
    Network::from_v6_segments(0x2002, 0, 16),
    Network::from_v6_segments(0x2001, 0xdb8, 32),
    Network::from_v6_segments(0x3fff, 0, 20),
];
/// A NAT64 gateway translates these to the IPv4 address in their last four bytes.
const NAT64_NETWORK: Network = Network::from_v6_segments(0x64, 0xff9b, 96);

#[derive(Clone, Copy, Debug)]
struct Network {
    base_address: IpAddr,
    prefix_length: u32,
}

impl Network {
    const fn from_v6_segments(first: u16, second: u16, prefix_length: u32) -> Self {
        Self { base_address: IpAddr::V6(Ipv6Addr::new(first, second, 0, 0, 0, 0, 0, 0)), prefix_length }
    }

    fn contains(self, address: IpAddr) -> bool {
        let common_prefix_length = match (self.base_address, address) {
            (IpAddr::V4(base_address), IpAddr::V4(address)) => {
                (base_address.to_bits() ^ address.to_bits()).leading_zeros()
            }
            (IpAddr::V6(base_address), IpAddr::V6(address)) => {
                (base_address.to_bits() ^ address.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        common_prefix_length >= self.prefix_length
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(_) => !NON_PUBLIC_V4_NETWORKS.iter().any(|&(base_address, prefix_length)| {
            Network { base_address: base_address.into(), prefix_length }.contains(address)
        }),
        IpAddr::V6(v6) if NAT64_NETWORK.contains(address) => {
            is_public(Ipv4Addr::from_bits(v6.to_bits() as u32).into())
        }
        IpAddr::V6(_) => {
            GLOBAL_UNICAST_V6.contains(address)
                && !NON_PUBLIC_V6_NETWORKS.iter().any(|network| network.contains(address))
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("`{0}` is not a valid `allow` entry; write it like wiki.corp, 127.0.0.1:8080 or 10.2.0.0/16")]
pub(crate) struct InvalidAllowRule(String);

#[derive(Debug)]
enum Destination {
    Network(Network),
    /// A host name, optionally with a leading `*.`.
    HostPattern(String),
}

#[derive(Debug)]
struct AllowRule {
    destination: Destination,
    /// `None` allows every port.
    port: Option<u16>,
}

/// Allows public addresses, and the destinations in `fetch.allow`.
#[derive(Debug)]
pub(super) struct AddressPolicy {
    rules: Vec<AllowRule>,
}

impl AddressPolicy {
    pub fn new(allowlist: &[String]) -> Result<Self, InvalidAllowRule> {
        let rules =
            allowlist.iter().map(|text| parse_rule(text).ok_or_else(|| InvalidAllowRule(text.clone())));
        Ok(Self { rules: rules.collect::<Result<_, _>>()? })
    }

    /// `address` must be one that `host` resolved to.
    pub fn is_allowed(&self, host: &str, address: SocketAddr) -> bool {
        let ip = address.ip().to_canonical();
        let matches_rule = |rule: &AllowRule| {
            let matches_destination = match &rule.destination {
                Destination::Network(network) => network.contains(ip),
                Destination::HostPattern(pattern) => matches_glob(pattern, host.trim_end_matches('.')),
            };
            matches_destination && rule.port.is_none_or(|port| port == address.port())
        };
        is_public(ip) || self.rules.iter().any(matches_rule)
    }
}

fn parse_rule(text: &str) -> Option<AllowRule> {
    let build_network_rule = |base_address: IpAddr, prefix_length: Option<u32>, port| {
        let address_bits = if base_address.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS };
        let prefix_length = prefix_length.unwrap_or(address_bits);
        let destination = Destination::Network(Network { base_address, prefix_length });
        (prefix_length <= address_bits).then_some(AllowRule { destination, port })
    };
    if let Ok(address) = text.parse::<SocketAddr>() {
        return build_network_rule(address.ip(), None, Some(address.port()));
    } else if let Ok(ip) = text.parse() {
        return build_network_rule(ip, None, None);
    } else if let Some((base_address, prefix_length)) = text.split_once('/') {
        return build_network_rule(base_address.parse().ok()?, Some(prefix_length.parse().ok()?), None);
    }
    let (host, port) = match text.split_once(':') {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (text, None),
    };
    // Only a leading wildcard is valid: `10.*` would also match a third party's `10.example.com`.
    let domain = host.trim_prefix("*.");
    let is_valid =
        !domain.is_empty() && domain.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_valid.then(|| AllowRule { destination: Destination::HostPattern(host.to_ascii_lowercase()), port })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_are_allowed_by_default() {
        let is_allowed = |ip: &str| {
            AddressPolicy::new(&[])
                .unwrap()
                .is_allowed("any.example", SocketAddr::new(ip.parse().unwrap(), 80))
        };
        let non_public_addresses = "0.0.0.0 10.1.2.3 100.64.0.1 127.9.9.9 169.254.1.1 172.31.255.255 192.168.0.1 198.19.0.1 \
            224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1 64:ff9b::10.0.0.1 64:ff9b:1::1 fc00::1 \
            fd12::1 fe80::1 ff02::1 2001::1 2001:db8::1 2002:7f00:1::";
        for ip in non_public_addresses.split_whitespace() {
            assert!(!is_allowed(ip), "{ip}");
        }
        for ip in
            ["1.1.1.1", "100.128.0.1", "172.32.0.1", "::ffff:8.8.8.8", "64:ff9b::8.8.8.8", "2606:4700::1"]
        {
            assert!(is_allowed(ip), "{ip}");
        }
    }

    #[test]
    fn a_rule_allows_only_its_destination_and_port() {
        for (rule, host, address, expected) in [
            ("10.2.0.0/16", "a", "10.2.9.9:80", true),
            ("10.2.0.0/16", "a", "10.3.0.1:80", false),
            ("127.0.0.1", "localhost", "127.0.0.1:9", true),
            ("127.0.0.1:8080", "a", "127.0.0.1:8081", false),
            ("[::1]:8080", "a", "[::1]:8080", true),
            ("Wiki.corp", "wiki.corp.", "10.0.0.1:443", true),
            ("wiki.corp:443", "wiki.corp", "10.0.0.1:22", false),
            ("*.corp", "wiki.corp", "10.0.0.1:80", true),
            ("*.corp", "wiki.corp.example", "10.0.0.1:80", false),
        ] {
            let policy = AddressPolicy::new(&[rule.into()]).unwrap();
            assert_eq!(
                policy.is_allowed(host, address.parse().unwrap()),
                expected,
                "{rule} {host} {address}"
            );
        }
        for rule in ["", "*", "10.*", "http://wiki.corp", "10.0.0.0/33", "wiki:port"] {
            assert!(AddressPolicy::new(&[rule.into()]).is_err(), "{rule}");
        }
    }
}

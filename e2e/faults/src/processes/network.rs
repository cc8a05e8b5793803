//! A bridge in the sandbox's namespace, where the clients are, and a namespace for each node.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;

use super::sandbox::system;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Host(pub u8);

pub const CLIENTS: Host = Host(1);
/// Nobody has this address, so frames sent to it vanish without an error, as in a real partition.
const NOWHERE: &str = "02:00:00:00:ff:ff";

impl Host {
    pub fn address(self, port: u16) -> SocketAddr {
        (self.ip(), port).into()
    }

    pub fn namespace_file(self) -> String {
        format!("/run/netns/host{}", self.0)
    }

    fn ip(self) -> Ipv4Addr {
        Ipv4Addr::new(10, 0, 0, self.0)
    }

    fn mac(self) -> String {
        format!("02:00:00:00:00:{:02x}", self.0)
    }

    /// Runs a command line, whose words hold no spaces, on this host.
    fn run(self, line: &str) -> Result<()> {
        let line = match self {
            CLIENTS => line.to_owned(),
            _ => format!("nsenter --net={} {line}", self.namespace_file()),
        };
        system(&Vec::from_iter(line.split(' '))).map(drop)
    }

    fn bring_up(self) -> Result<()> {
        self.run(&format!("ip address add {}/24 dev eth0", self.ip()))?;
        self.run(&format!("ip link set eth0 address {} up", self.mac()))?;
        self.run("ip link set lo up")
    }

    fn direct(self, to: Host, mac: &str) -> Result<()> {
        let ip = to.ip();
        self.run(&format!(
            "ip neighbour replace {ip} lladdr {mac} dev eth0 nud permanent"
        ))
    }
}

pub struct Network {
    cuts: Vec<(Host, Host)>,
    throttled: Vec<Host>,
}

impl Network {
    pub fn create() -> Result<Self> {
        CLIENTS.run("ip link add eth0 type bridge")?;
        CLIENTS.bring_up()?;
        Ok(Self {
            cuts: Vec::new(),
            throttled: Vec::new(),
        })
    }

    pub fn add(&self, host: Host) -> Result<()> {
        let n = host.0;
        CLIENTS.run(&format!("ip netns add host{n}"))?;
        CLIENTS.run(&format!(
            "ip link add port{n} type veth peer name eth0 netns host{n}"
        ))?;
        CLIENTS.run(&format!("ip link set port{n} master eth0 up"))?;
        host.bring_up()
    }

    /// Drops every packet in one direction.
    pub fn cut(&mut self, from: &[Host], to: &[Host]) -> Result<()> {
        for &from in from {
            for &to in to.iter().filter(|&&to| to != from) {
                from.direct(to, NOWHERE)?;
                self.cuts.push((from, to));
            }
        }
        Ok(())
    }

    pub fn separate(&mut self, some: &[Host], others: &[Host]) -> Result<()> {
        self.cut(some, others)?;
        self.cut(others, some)
    }

    /// Slows what a host receives.
    pub fn throttle(&mut self, host: Host, kilobits_per_second: u32) -> Result<()> {
        self.throttled.push(host);
        CLIENTS.run(&format!(
            "tc qdisc add dev port{} root tbf rate {kilobits_per_second}kbit burst 16k latency 100ms",
            host.0
        ))
    }

    pub fn heal(&mut self) -> Result<()> {
        for (from, to) in self.cuts.drain(..) {
            from.direct(to, &to.mac())?;
        }
        for host in self.throttled.drain(..) {
            CLIENTS.run(&format!("tc qdisc delete dev port{} root", host.0))?;
        }
        Ok(())
    }
}

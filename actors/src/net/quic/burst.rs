//! Packets for one peer that the kernel can take in one system call, and cut apart itself.

use std::net::{IpAddr, SocketAddr};

use quinn::udp::{EcnCodepoint, Transmit};

/// All that IPv4 leaves for a UDP datagram, and so for a burst.
pub(super) const MAX_BURST_BYTES: usize = 65_507;
/// Linux's `UDP_MAX_SEGMENTS`, before 6.9 doubled it.
const MAX_BURST_PACKETS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Burst {
    /// `None` while the burst is empty.
    envelope: Option<Envelope>,
    packets: Vec<u8>,
}

/// What the packets of a burst have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Envelope {
    destination: SocketAddr,
    src_ip: Option<IpAddr>,
    ecn: Option<EcnCodepoint>,
    /// Only a burst's last packet may be shorter.
    packet_bytes: usize,
}

impl Envelope {
    fn of(transmit: &Transmit) -> Self {
        let &Transmit { destination, src_ip, ecn, segment_size, contents } = transmit;
        Self { destination, src_ip, ecn, packet_bytes: segment_size.unwrap_or(contents.len()) }
    }
}

impl Burst {
    pub fn is_empty(&self) -> bool {
        self.envelope.is_none()
    }

    pub fn has_room_for(&self, transmit: &Transmit) -> bool {
        let Some(envelope) = self.envelope else { return true };
        let ends_in_short_packet = !self.packets.len().is_multiple_of(envelope.packet_bytes);
        let capacity = MAX_BURST_BYTES.min(MAX_BURST_PACKETS * envelope.packet_bytes);
        let fits = self.packets.len() + transmit.contents.len() <= capacity;
        envelope == Envelope::of(transmit) && !ends_in_short_packet && fits
    }

    /// The burst must have room for the transmit.
    pub fn add(&mut self, transmit: &Transmit) {
        self.envelope = Some(Envelope::of(transmit));
        self.packets.extend_from_slice(transmit.contents);
    }

    /// Empties the burst, unless `send` fails.
    pub fn flush<E>(&mut self, send: impl FnOnce(&Transmit) -> Result<(), E>) -> Result<(), E> {
        if let Some(Envelope { destination, src_ip, ecn, packet_bytes }) = self.envelope {
            let contents = &self.packets[..];
            let segment_size = Some(packet_bytes);
            send(&Transmit { destination, src_ip, ecn, segment_size, contents })?;
            self.envelope = None;
            self.packets.clear();
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packets(transmit: &Transmit) -> Vec<(SocketAddr, Option<EcnCodepoint>, Vec<u8>)> {
        let packets = transmit.contents.chunks(Envelope::of(transmit).packet_bytes);
        packets.map(|packet| (transmit.destination, transmit.ecn, packet.to_vec())).collect()
    }

    #[test]
    fn the_same_packets_leave_in_fewer_calls_even_if_some_calls_fail() {
        for seed in 0..20 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut burst = Burst::default();
            let mut given = Vec::new();
            let mut sent = Vec::new();
            let mut calls = 0;
            let mut kernel = rng.fork();
            let mut send = |transmit: &Transmit| {
                assert!(transmit.contents.len() <= MAX_BURST_BYTES, "seed {seed}");
                assert!(packets(transmit).len() <= MAX_BURST_PACKETS, "seed {seed}");
                if kernel.bool() {
                    return Err("its buffer is full");
                }
                calls += 1;
                sent.extend(packets(transmit));
                Ok(())
            };
            let size = [100, 1200, 1472][rng.usize(..3)];
            for number in 0..100 {
                let mut rarely = || rng.u8(..20) == 0;
                let elsewhere = rarely();
                let unmarked = rarely();
                let short = rarely();
                let single = rarely();
                let transmit = Transmit {
                    destination: ([127, 0, 0, 1], 1 + u16::from(elsewhere)).into(),
                    ecn: (!unmarked).then_some(EcnCodepoint::Ect0),
                    contents: &vec![
                        number;
                        if single { 40 } else { 10 * size - usize::from(short) }
                    ],
                    segment_size: (!single).then_some(size),
                    src_ip: None,
                };
                while !burst.has_room_for(&transmit) {
                    let _ = burst.flush(&mut send);
                }
                burst.add(&transmit);
                given.extend(packets(&transmit));
            }
            while burst.flush(&mut send).is_err() {}
            assert!(sent == given && calls < 70, "seed {seed}: {calls} calls");
        }
    }
}

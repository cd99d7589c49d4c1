//! The bytes on the wire, and what becomes of bytes that are no message.

use bytes::{Buf, BytesMut};
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;
use rlaunch_wire::bootstrap::Welcome;
use rlaunch_wire::notice::Notice;
use rlaunch_wire::output::{Chunk, OutputItem, Stream};
use rlaunch_wire::packet::Packet;
use rlaunch_wire::tree::{Down, Origin, Segment, ToHead, Up, Upward};
use rlaunch_wire::{
    AttemptId, DaemonId, Incarnation, JobId, Position, client, frame, journal, pmi, pmi2, pmix,
};

const DAEMON: DaemonId = DaemonId {
    position: Position(300),
    incarnation: Incarnation { launch: 1, respawn: 2, term: 3 },
};

fn output(bytes: Vec<u8>) -> Up {
    let chunk = Chunk { rank: 7, stream: Stream::Stderr, bytes: bytes.into() };
    Up::ToHead {
        origin: Origin { daemon: DAEMON, path: 4 },
        message: ToHead::Segment(Upward::Output {
            attempt: AttemptId { serial: 8, job: JobId(5) },
            segment: Segment::Item { number: 6, item: OutputItem::Printed(chunk) },
        }),
    }
}

fn flatten(mut frame: frame::Frame) -> BytesMut {
    frame.copy_to_bytes(frame.remaining()).into()
}

/// How values become bytes. `integration/tests/protocol/` has what the values are.
#[test]
fn golden_bytes() {
    let up = [20, 0, 0, 0, 3, 251, 44, 1, 1, 2, 3, 4, 1, 1, 8, 5, 0, 6, 0, 7, 1, 2, b'h', b'i'];
    assert_eq!(frame::encode(&output(b"hi".to_vec())), up);
    let down = [9, 0, 0, 0, 6, 1, 251, 44, 1, 1, 2, 3, 9];
    assert_eq!(frame::encode(&Down::Grants(vec![(DAEMON, 9)])), down);
    assert_eq!(frame::encode(&rlaunch_wire::PROTOCOL), [1, 0, 0, 0, 10]);
}

#[test]
fn bulk_data_is_copied_neither_into_its_frame_nor_out_of_it() {
    let place = |message: &mut Up| frame::Message::bulk(message).unwrap().as_ptr_range();
    let mut sent = output(vec![b'x'; 1 << 16]);
    let frame = frame::of(sent.clone());
    assert_eq!(frame.last_ref().as_ptr_range(), place(&mut sent));
    let mut buffer = flatten(frame);
    let end = buffer.as_ptr_range().end;
    assert_eq!(frame::read_message::<Up>(&mut &buffer[..]).unwrap(), sent);
    let mut received = frame::take(&mut buffer).unwrap().unwrap();
    assert_eq!((place(&mut received).end, received), (end, sent));
}

#[test]
fn only_a_message_with_room_for_bulk_data_may_have_bytes_after_it() {
    for message in [Up::Attach, output(b"hi".to_vec())] {
        let mut bytes = BytesMut::from(&[&frame::encode(&message)[..], b"x"].concat()[..]);
        bytes[0] += 1;
        let error = frame::take::<Up>(&mut bytes).unwrap_err();
        assert!(error.to_string().contains("after its message"), "{error}");
    }
}

#[test]
fn an_oversized_frame_is_refused_by_its_header() {
    let error = frame::take::<Up>(&mut BytesMut::from(&[255; 4][..])).unwrap_err();
    assert!(error.to_string().contains("over the limit"), "{error}");
}

#[test]
fn a_small_frame_cannot_ask_for_much_memory() {
    let string_of_a_terabyte = [9, 0, 0, 0, 253, 0, 0, 0, 0, 0, 1, 0, 0];
    let error = frame::read::<String>(&mut &string_of_a_terabyte[..]).unwrap_err();
    assert!(error.to_string().contains("Limit"), "{error}");
}

#[test]
fn another_protocol_is_refused_with_both_numbers() {
    let error = Welcome::read(&mut &frame::encode(&99u32)[..], |_| true).unwrap_err().to_string();
    assert!(error.contains("protocol 10") && error.contains("protocol 99"), "{error}");
}

#[test]
fn notices_survive_shell_noise() {
    let crashed = Notice::Crashed { respawn: 2, how: "was killed".into() };
    for notice in [
        Notice::Failed("two\nlines".into()),
        crashed,
        Notice::Started,
        Notice::Terminal,
        Notice::Rejoined(7),
        Notice::Gone,
    ] {
        let printed = format!("hi{}", notice.encode());
        assert_eq!(Vec::from_iter(printed.lines().filter_map(Notice::parse)), [notice]);
    }
}

#[test]
fn a_pmi_value_may_hold_an_equals_sign() {
    let request = pmi::Parser::default().parse(b"cmd=put kvsname=k key=-a/b value=segments=9");
    assert_eq!(
        request,
        Some(pmi::PmiRequest::Put { key: "-a/b".into(), value: "segments=9".into() })
    );
}

#[test]
fn a_malformed_pmi_spawn_of_two_programs_gets_one_refusal() {
    let lines = "mcmd=spawn\ntotspawns=2\nspawnssofar=1\nendcmd\n\
                 mcmd=spawn\ntotspawns=2\nspawnssofar=2\nendcmd\ncmd=finalize";
    let mut parser = pmi::Parser::default();
    let requests = Vec::from_iter(lines.lines().filter_map(|line| parser.parse(line.as_bytes())));
    assert_eq!(requests, [pmi::PmiRequest::Unsupported("spawn_result"), pmi::PmiRequest::Finalize]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn frames_come_out_whole_however_they_are_cut(lengths in prop::collection::vec(0..6000usize, 0..8), piece in 1..64usize) {
        let sent = Vec::from_iter(lengths.into_iter().map(|length| output(vec![length as u8; length])));
        let mut buffer = BytesMut::new();
        let mut received = Vec::new();
        for bytes in Vec::from_iter(sent.iter().cloned().map(frame::of).flat_map(flatten)).chunks(piece) {
            buffer.extend(bytes);
            received.extend(std::iter::from_fn(|| frame::take::<Up>(&mut buffer).unwrap()));
        }
        prop_assert_eq!(received, sent);
    }

    #[test]
    fn a_compressed_frame_gives_its_message_and_a_damaged_one_never_panics(line: Vec<u8>, at: Index, byte: u8) {
        let message = output([&line[..], b"\n"].concat().repeat(200));
        let mut packed = flatten(frame::compress(&frame::of(message.clone())).unwrap());
        prop_assert_eq!(frame::take(&mut packed.clone()).unwrap(), Some(message));
        *at.get_mut(&mut packed) = byte;
        let _ = frame::take::<Up>(&mut packed);
    }

    #[test]
    fn packets_come_through_noise_and_past_one_that_is_torn(payloads: Vec<Vec<u8>>, noise: Vec<u8>, cut: Index) {
        let packet = |(number, payload): (u32, Vec<u8>)| Packet { link: !number, number, payload: payload.into() };
        let sent = Vec::from_iter((0..).zip(payloads).map(packet));
        let mut stream = Vec::new();
        packet((99, noise.clone())).encode(&mut stream);
        stream.truncate(cut.index(stream.len() - 1));
        for packet in &sent {
            packet.encode(&mut stream);
            stream.extend(&noise);
        }
        let received = stream.split(|&byte| byte == b'\n').filter_map(Packet::decode);
        prop_assert_eq!(Vec::from_iter(received), sent);
    }

    #[test]
    fn a_journal_that_is_cut_anywhere_gives_its_whole_entries(entries: Vec<String>, cut: Index) {
        let encoded = Vec::from_iter(entries.iter().map(journal::encode));
        let body = encoded.concat();
        let bytes = [journal::HEADER, &body[..cut.index(body.len() + 1)]].concat();
        let (read, length) = journal::decode::<String>(&bytes).unwrap();
        prop_assert_eq!(&read, &entries[..read.len()]);
        prop_assert_eq!(length, journal::HEADER.len() + encoded[..read.len()].concat().len());
        prop_assert!(encoded.get(read.len()).is_none_or(|next| length + next.len() > bytes.len()));
    }

    #[test]
    fn a_flipped_bit_is_damage_unless_it_is_in_the_last_entry(entry: String, at: Index, bit in 0..8u8) {
        let entry = journal::encode(&entry);
        let mut bytes = [journal::HEADER, &entry, &entry].concat();
        bytes[journal::HEADER.len() + at.index(entry.len())] ^= 1u8 << bit;
        let damaged = journal::JournalError::Damaged(journal::HEADER.len());
        prop_assert_eq!(journal::decode::<String>(&bytes), Err(damaged));
    }

    #[test]
    fn a_pmi2_value_comes_back_as_it_was_put(value in "[a=; ]{0,12}") {
        let put = format!("cmd=kvs-put;key=k;value={};", value.replace(';', ";;"));
        let expected = pmi::PmiRequest::Put { key: "k".into(), value: value.clone().into() };
        prop_assert_eq!(pmi2::Message::parse(put.as_bytes()).request(), expected);
        let answer = pmi2::Message::parse(b"cmd=kvs-get;").answer(&pmi::PmiReply::Get(Some(value.clone().into())));
        let (header, body) = answer.split_at(pmi2::HEADER_BYTES);
        prop_assert_eq!(pmi2::body_length(header), Some(body.len()));
        let expected = format!("cmd=kvs-get-response;rc=0;found=TRUE;value={};", value.replace(';', ";;"));
        prop_assert_eq!(body, expected.as_bytes());
    }

    #[test]
    fn an_unknown_pmi2_request_is_refused_under_its_own_name(rest in "(key=|value=|[;= x]){0,8}") {
        let message = pmi2::Message::parse(format!("cmd=ring;thrid=7;a=b;x{rest}").as_bytes());
        let pmi::PmiRequest::Unsupported(name) = message.request() else { panic!("it is served") };
        let answer = message.answer(&pmi::PmiReply::Unsupported(name));
        prop_assert!(answer[pmi2::HEADER_BYTES..].starts_with(b"cmd=ring-response;rc=-1;thrid=7;"));
    }

    #[test]
    fn a_name_space_names_its_world_in_its_own_dvm_only(identity: u64, serial: u64, job: u64) {
        let world = AttemptId { serial, job: JobId(job) };
        let name = pmix::namespace(identity, world);
        prop_assert_eq!(pmix::world_named(identity, &name), Some(world));
        prop_assert_eq!(pmix::world_named(!identity, &name), None);
    }

    #[test]
    fn garbage_is_an_error_or_a_whole_message(body in prop::collection::vec(0..8u8, 0..24)) {
        let bytes = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
        if let Ok(message) = frame::read::<Up>(&mut &bytes[..]) {
            prop_assert_eq!(&frame::encode(&message), &bytes);
        }
        if let Ok(request) = frame::read::<client::Request>(&mut &bytes[..]) {
            prop_assert_eq!(&frame::encode(&request), &bytes);
        }
    }

    #[test]
    fn every_pmi_line_gets_an_answer(line in "(cmd=|put|get|init|key=|value=|pmi_version=|[ =1x]){0,8}") {
        prop_assert!(pmi::Parser::default().parse(line.as_bytes()).is_some());
    }
}

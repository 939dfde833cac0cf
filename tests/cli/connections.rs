//! Connections are reused and replaced, and opening them is never counted as the server's time.

mod http2;

use crate::mock::{Mock, sleep};
use crate::support::{Place, Run, Sim};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

#[test]
fn many_requests_reuse_one_connection_per_slot() {
    let sim = Sim::start("--prefill 0");
    let run = Run::against(&sim.url, "-c 64 -n 40000 --input-tokens 16 --output-tokens 1", 0);
    assert_eq!(run.figure("requests.ok"), 40_000.0);
    assert!((64.0..=80.0).contains(&run.figure("client.connections_opened")));
}

#[test]
fn a_server_that_closes_after_every_stream_causes_no_failure() {
    // The server closes the connection at once, or only after the next request has been sent.
    for is_late in [false, true] {
        let mock = Mock::scripted(move |_, response| {
            response.usual();
            if is_late {
                response.fall_silent();
            }
            response.close_connection();
        });
        let run = Run::against(&mock.url, "-c 4 -n 100", 0);
        assert_eq!((run.figure("requests.ok"), mock.measured().len()), (100.0, 100));
    }
}

#[test]
fn a_server_that_closes_idle_connections_causes_no_failure() {
    let mock = Mock::start(|_, response| {
        response.complete(0);
        response.socket.set_read_timeout(Some(Duration::from_millis(20))).unwrap();
    });
    assert_eq!(Run::against(&mock.url, "--rate 50 -c 1 -n 40", 0).figure("requests.ok"), 40.0);
    assert!(mock.seen.connections.load(SeqCst) > 2);
}

#[test]
fn a_request_that_the_server_read_is_never_sent_again() {
    let mock = Mock::start(|request, response| {
        if request.index() == Some(2) { response.close_connection() } else { response.complete(0) }
    });
    let run = Run::against(&mock.url, "-n 6", 0);
    assert_eq!(
        (run.figure("requests.failed"), run.figure("client.stale_retries"), mock.measured().len()),
        (1.0, 0.0, 6)
    );
}

#[test]
fn a_request_that_is_resent_after_a_reset_gets_a_warning() {
    let count = AtomicUsize::new(1);
    let mock = Mock::start(move |_, response| {
        if !count.fetch_add(1, SeqCst).is_multiple_of(10) {
            return response.complete(0);
        }
        rustix::net::sockopt::set_socket_linger(response.socket, Some(Duration::ZERO)).unwrap();
        // The mock's next read fails at once, and it drops the connection.
        response.socket.set_nonblocking(true).unwrap();
    });
    let run = Run::against(&mock.url, "-n 50", 0);
    // One request is the warm-up.
    assert_eq!((run.figure("requests.ok"), mock.load().len()), (50.0, 56));
    assert!(run.warns("sent_again") && run.figure("client.doubtful_retries") == 5.0);
    run.output.says("resent 5 requests");
}

/// A simulator with a certificate from a private CA. The CA's certificate is `ca.pem` in its folder.
fn secure_sim(arguments: &str) -> Sim {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "Test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let certificate = rcgen::CertificateParams::new(["127.0.0.1".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let place = Place::new();
    place.write("ca.pem", authority.pem());
    place.write("server.pem", certificate.pem() + &key.serialize_pem());
    Sim::at(place, &format!("--tls server.pem {arguments}"))
}

#[test]
fn a_private_authority_needs_its_file_or_the_insecure_flag() {
    let sim = secure_sim("");
    Run::against(&sim.url, "-n 1", 1).output.says("--ca-file");
    let trusted = format!("--ca-file {}", sim.place.path("ca.pem").display());
    for flags in [&*trusted, "--insecure", "--insecure --http 2"] {
        let run = Run::against(&sim.url, &format!("-c 2 -n 4 --output-tokens 4 {flags}"), 0);
        assert_eq!(
            (run.figure("total_output_tokens"), &run.cell()["client"]["timestamp_source"]),
            (16.0, &"kernel".into())
        );
    }
}

#[test]
#[ignore = "needs real time"]
fn a_slow_handshake_is_not_in_ttft() {
    let sim = secure_sim("--latency 100ms");
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = sim.url.replace("https://", "");
    let url = format!("https://{}", relay.local_addr().unwrap());
    std::thread::spawn(move || {
        for near in relay.incoming().flatten() {
            let far = TcpStream::connect(&server).unwrap();
            for (mut from, mut to) in
                [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
            {
                std::thread::spawn(move || {
                    sleep(700);
                    to.set_nodelay(true).and_then(|()| std::io::copy(&mut from, &mut to))
                });
            }
        }
    });
    // A warm-up would open the connections before any request was measured.
    let flags = "--insecure --rate 100 -n 12 --warmup 0 --input-tokens 64 --output-tokens 4";
    let run = Run::against(&url, flags, 0);
    assert!(
        (100.0..600.0).contains(&run.figure("ttft_ms.p90"))
            && run.figure("client.connect_ms_mean") >= 700.0
    );
}

#[test]
fn http2_gives_each_stream_its_own_connection_and_its_own_timestamps() {
    let sim = Sim::start("--latency 100ms");
    let flags = "--http 2 -c 16 -n 48 --threads 1 --input-tokens 64 --output-tokens 4";
    let run = Run::against(&sim.url, flags, 0);
    assert_eq!(run.figure("requests.ok"), 48.0);
    assert!((16.0..=18.0).contains(&run.figure("client.connections_opened")));
    assert_eq!(run.cell()["client"]["stamps_shared"], false);
}

#[test]
#[ignore = "needs real time"]
fn multiplexing_is_used_on_request() {
    let sim = Sim::start("--latency 500ms --slots 512");
    let flags = "--multiplex 100 -c 300 -n 300 --threads 1 --input-tokens 64 --output-tokens 4";
    let run = Run::against(&sim.url, &format!("--http 2 {flags}"), 0);
    assert_eq!((run.figure("requests.ok"), run.figure("client.connections_opened")), (300.0, 3.0));
    assert_eq!(run.cell()["client"]["stamps_shared"], true);
    assert!(run.warns("stamps_shared"));
    Place::new().inferload(&format!("run --url {} {flags}", sim.url)).exits(2).says("add --http 2");
}

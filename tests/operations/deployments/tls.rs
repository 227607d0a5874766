//! TLS, with a private authority and with the system's.

use cacheable_runtime::{Cache, ErrorKind};
use test_support::{Authority, Child, Logs, Server, TlsServer, child};

use crate::shop::Shop;

async fn failure_of(shop: Shop) -> String {
    shop.carry_on().await;
    let error = shop.cache.ping().await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unavailable);
    error.to_string()
}

#[tokio::test]
async fn a_private_authority_by_address_and_by_name() {
    let server = TlsServer::start();
    let node = server.node();
    Shop::open(&server.url().replace("127.0.0.1", "localhost"))
        .until_cached()
        .await;
    Shop::open(&server.url())
        .assert_survives(|| node.kill(), || node.restart())
        .await;
}

#[tokio::test]
async fn a_value_of_many_records() {
    let server = TlsServer::start();
    let cache = Shop::open(&server.url()).cache;
    let large = "x".repeat(4 << 20);
    let policy = cacheable_runtime::Policy::ttl(test_support::PATIENCE);
    cache
        .put(cacheable_runtime::key!("large"), &large, policy)
        .await;
    assert!(cache.get(cacheable_runtime::key!("large")).await.unwrap() == Some(large));
}

#[tokio::test]
async fn the_systems_authorities() {
    if child::is_child() {
        return Shop::open(&child::receive().await).until_cached().await;
    }
    let authority = Authority::new();
    let server = TlsServer::signed_by(&authority);
    let mut child = Child::spawn(&[("SSL_CERT_FILE", authority.path().to_str().unwrap())]);
    child.send(format!("rediss://{}/", server.node().public_address()));
    child.finish().await;
    assert!(server.node().get("price:1").is_some());
}

#[tokio::test]
async fn a_certificate_from_an_unknown_authority_is_rejected() {
    let (server, stranger) = (TlsServer::start(), Authority::new());
    let url = format!("rediss://{}/", server.node().public_address());
    for url in [format!("{url}?ca={}", stranger.path().display()), url] {
        let failure = failure_of(Shop::open(&url)).await;
        assert!(failure.contains("invalid peer certificate"), "{failure}");
    }
    assert_eq!(server.node().keys(), [""; 0]);
}

#[tokio::test]
async fn a_certificate_for_another_name_is_rejected() {
    let server = TlsServer::signed_by(&Authority::vouching_for(&["elsewhere.example"]));
    let failure = failure_of(Shop::open(&server.url())).await;
    assert!(
        failure.contains("not valid for name") && failure.contains("server_name"),
        "{failure}"
    );
    assert_eq!(server.node().keys(), [""; 0]);
    Shop::open(&(server.url() + "&server_name=elsewhere.example"))
        .until_cached()
        .await;
}

#[tokio::test]
async fn the_wrong_scheme_for_a_port_fails_no_call() {
    let (plain, secure, authority) = (Server::start(), TlsServer::start(), Authority::new());
    let tls_to_plain = format!(
        "rediss://{}/?ca={}",
        plain.address(),
        authority.path().display()
    );
    let failure = failure_of(Shop::impatient(&tls_to_plain)).await;
    assert!(failure.contains("use redis://"), "{failure}");
    let failure = failure_of(Shop::impatient(&format!(
        "redis://{}/",
        secure.node().public_address()
    )))
    .await;
    assert!(failure.contains("use rediss://"), "{failure}");
    assert_eq!(plain.keys(), [""; 0]);
}

#[test]
fn a_bad_authority_file_is_an_error_that_names_it() {
    let dir = tempfile::tempdir().unwrap();
    let pem = |body| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
    for (name, content) in [
        ("empty", String::new()),
        ("text", pem("?")),
        ("junk", pem("AAAA")),
    ] {
        std::fs::write(dir.path().join(name), content).unwrap();
    }
    for name in ["missing", "empty", "text", "junk"] {
        let path = dir.path().join(name).display().to_string();
        let url = format!(
            "rediss://127.0.0.1:{}/?ca={path}",
            test_support::free_port()
        );
        let error = Cache::builder().url(url).build().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(error.to_string().contains(&path), "{error}");
    }
}

#[tokio::test]
async fn a_client_certificate() {
    let (logs, authority) = (Logs::capture(), Authority::new());
    let server = TlsServer::signed_by(&authority);
    server
        .node()
        .run(&["CONFIG", "SET", "tls-auth-clients", "yes"]);
    for (parameters, fix) in [
        (String::new(), "add `?cert="),
        (
            Authority::new().client_parameters(),
            "trusts the client certificate",
        ),
    ] {
        let failure = failure_of(Shop::open(&(server.url() + &parameters))).await;
        assert!(failure.contains(fix), "{failure}");
        let warnings = logs.warnings(&server.node().public_address());
        assert!(
            warnings.iter().any(|line| line.text.contains(fix)),
            "{warnings:#?}"
        );
    }
    Shop::open(&(server.url() + &authority.client_parameters()))
        .until_cached()
        .await;
}

#[test]
fn a_bad_client_certificate_is_an_error_that_names_its_file() {
    let (authority, other) = (Authority::new(), Authority::new());
    let (ca, dir) = (authority.path().display().to_string(), |of: &Authority| {
        of.path().parent().unwrap().display().to_string()
    });
    for (parameters, cause) in [
        (format!("cert={ca}.missing"), "ca.pem.missing"),
        (format!("cert={ca}"), "private key"),
        (
            format!("cert={0}/server.key&key={0}/server.key", dir(&authority)),
            "no PEM certificate",
        ),
        (
            format!(
                "cert={}/server.pem&key={}/server.key",
                dir(&authority),
                dir(&other)
            ),
            "server.key",
        ),
        (format!("key={ca}"), "`cert`"),
    ] {
        let error = Cache::builder()
            .url(format!("rediss://localhost:1/?ca={ca}&{parameters}"))
            .build()
            .unwrap_err();
        assert!(
            error.kind() == ErrorKind::Config && error.to_string().contains(cause),
            "{error}"
        );
    }
}

#[tokio::test]
async fn a_self_signed_certificate_that_is_named_in_ca() {
    for names in [&["127.0.0.1"][..], &[]] {
        Shop::open(&TlsServer::signed_by(&Authority::self_signed(names, 3000)).url())
            .until_cached()
            .await;
    }
    for (names, last_year, cause) in [
        (["elsewhere.example"], 3000, "not valid for name"),
        (["127.0.0.1"], 2000, "expired"),
    ] {
        let server = TlsServer::signed_by(&Authority::self_signed(&names, last_year));
        let failure = failure_of(Shop::open(&server.url())).await;
        assert!(failure.contains(cause), "{failure}");
    }
    let [own, other] = [(); 2].map(|()| Authority::self_signed(&["127.0.0.1"], 3000));
    let server = TlsServer::signed_by(&own);
    let url = format!(
        "rediss://{}/?ca={}",
        server.node().public_address(),
        other.path().display()
    );
    assert!(
        failure_of(Shop::open(&url))
            .await
            .contains("invalid peer certificate")
    );
}

#[tokio::test]
async fn no_verification_is_a_choice_with_a_warning() {
    let (logs, server) = (
        Logs::capture(),
        TlsServer::signed_by(&Authority::vouching_for(&["elsewhere.example"])),
    );
    let url = |end| format!("valkeys://{}{end}", server.node().public_address());
    for end in [
        "#insecure",
        "/?ssl_cert_reqs=none",
        "?ssl_cert_reqs=CERT_NONE",
    ] {
        Shop::open(&url(end)).until_cached().await;
    }
    assert_eq!(
        logs.on_this_thread()
            .iter()
            .filter(|line| line.text.contains("is not verified"))
            .count(),
        3
    );
    failure_of(Shop::open(&url("?ssl_cert_reqs=required"))).await;
}

#[cfg(feature = "cluster")]
#[tokio::test]
async fn nodes_that_announce_addresses_under_a_certificate_for_the_seed() {
    let tls = Some(Authority::vouching_for(&["localhost"]));
    let cluster = test_support::Cluster::secured(test_support::Security {
        password: None,
        tls,
    });
    Shop::open(&cluster.url().replace("127.0.0.1", "localhost"))
        .until_cached()
        .await;
    assert!(
        failure_of(Shop::open(&cluster.url()))
            .await
            .contains("not valid for name")
    );
}

#[tokio::test]
async fn the_certificates_of_rediss_own_script_get_advice_that_works() {
    let old = Authority::of_version_1();
    let server = TlsServer::signed_by(&old);
    server
        .node()
        .run(&["CONFIG", "SET", "tls-auth-clients", "yes"]);
    let url = server.url() + &old.client_parameters();
    let failure = failure_of(Shop::open(&url)).await;
    assert!(
        failure.contains("version 1") && !failure.contains("?ca="),
        "{failure}"
    );
    let unverified = format!(
        "rediss://{}/?{}#insecure",
        server.node().public_address(),
        &old.client_parameters()[1..]
    );
    Shop::open(&unverified).until_cached().await;

    let server = TlsServer::signed_by(&Authority::vouching_for(&[]));
    let failure = failure_of(Shop::open(&server.url())).await;
    assert!(
        failure.contains("that very certificate") && !failure.contains("server_name"),
        "{failure}"
    );
    Shop::open(&server.url().replace("ca.pem", "server.pem"))
        .until_cached()
        .await;
}

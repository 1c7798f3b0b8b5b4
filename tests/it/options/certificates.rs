//! The keys and certificates of bcs-dns's users. Each refusal has a command, and that mends it.

use super::{check, serve};
use crate::support::kube::own_address;
use crate::support::process::command;
use crate::support::server::Home;
use crate::support::tls::Authority;
use crate::support::{domains, eventually};

fn run(home: &Home, script: &str) -> String {
    let output = command("bash")
        .current_dir(home.path())
        .args(["-c", script])
        .output()
        .unwrap();
    assert!(output.status.success(), "{script}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn command_in(message: &str) -> &str {
    message.split('`').nth(1).expect(message)
}

#[test]
#[ignore = "needs openssl: run scripts/e2e"]
fn a_key_with_a_password_is_refused_with_the_command_that_removes_it() {
    let (home, authority) = (Home::new(), Authority::new());
    authority.issue(&home, "own", &authority);
    let with_key = |key| {
        check(
            &home,
            &format!("bcscustom c {{; listen :8099; cert-file own/tls.crt; key-file {key}; }}"),
        )
    };
    for form in ["ec -des3", "pkcs8 -topk8"] {
        run(
            &home,
            &format!("openssl {form} -in own/tls.key -passout pass:word -out locked.key"),
        );
        let refusal = with_key("locked.key");
        run(
            &home,
            &format!("{} -passin pass:word", command_in(&refusal)),
        );
        assert!(with_key("plain.key").contains("no problems"), "{form}");
    }
}

#[test]
#[ignore = "needs openssl and curl: run scripts/e2e"]
fn a_version_1_certificate_is_refused_with_the_command_that_makes_it_version_3() {
    let (home, authority) = (Home::new(), Authority::new());
    authority.issue(&home, "own", &authority);
    // From OpenSSL 3.2 on, only `req -x509v1` still makes version 1.
    run(
        &home,
        "new='openssl req -newkey rsa:2048 -nodes' && sign='-CA ca.crt -CAkey ca.key -out old.crt' &&
         $new -x509 -keyout ca.key -subj /CN=ca -out ca.crt &&
         { $new -x509v1 -config /dev/null -keyout old.key -subj /CN=old $sign ||
           $new -keyout old.key -subj /CN=old | openssl x509 -req $sign; }",
    );
    let address = format!("{}:28099", own_address());
    let lines = |chain, key| {
        format!(
            "bcscustom c {{; listen {address}; ca-file ca.crt; cert-file {chain}; key-file {key}; }}"
        )
    };
    let as_servers = check(&home, &lines("old.crt", "old.key"));
    let server = serve(&home, &lines("own/tls.crt", "own/tls.key"));
    let status = |certificate| {
        let url = format!("https://anything{}?domain=a.c", domains::PATH);
        let options = format!(
            "--cacert own/ca.crt --connect-to ::{address} --cert {certificate} --key old.key"
        );
        run(
            &home,
            &format!("curl -qs -o reply -w '%{{http_code}}' {options} '{url}' || true"),
        )
    };
    assert_eq!(status("old.crt"), "000");
    let refusal = eventually(|| {
        server
            .logged("refused a TLS client")
            .pop()
            .ok_or("not logged")
    });
    let remedy = command_in(refusal["error"].as_str().unwrap());
    assert_eq!(remedy, command_in(&as_servers));
    run(&home, remedy);
    assert_eq!(status("new.crt"), "200");
}

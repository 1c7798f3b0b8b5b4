//! The status page, in a real browser. `BCSDNS_TEST_SCREENSHOT=FILE` saves the manual's picture.
#![cfg(target_os = "linux")]

use base64::prelude::{BASE64_STANDARD, Engine};
use hickory_server::proto::op::{Message, Query};
use hickory_server::proto::rr::{Name, RecordType};
use serde_json::{Value, json};

use crate::support::group::Group;
use crate::support::isolated::is_inside;
use crate::support::process::{Process, command};
use crate::support::upstream::Upstream;
use crate::support::{dns, eventually, repository, wait_for};

const DRIVER: &str = "http://127.0.0.1:9515";
const MARKUP: &str = "<img src=x onerror=alert(1)>";
const SERVICES: &str = "
{apiVersion: v1, kind: Service, metadata: {name: cart, namespace: shop, labels: {app: cart, tier: back}}, spec: {clusterIP: None}}
---
{kind: EndpointSlice, metadata: {name: cart-x7k2p, namespace: shop, labels: {kubernetes.io/service-name: cart}}, endpoints: [
  {addresses: [10.244.1.5]}, {addresses: [10.244.2.9]}, {addresses: [10.244.3.4], conditions: {ready: false}, targetRef: {name: cart-2}}]}
---
{apiVersion: v1, kind: Service, metadata: {name: mail, namespace: shop}, spec: {clusterIP: 10.96.0.300}}
";

/// Headless Chromium, through WebDriver.
struct Browser {
    session: String,
    _driver: Process,
}

fn call(method: &str, url: &str, body: &Value) -> Result<Value, String> {
    let output = command("curl")
        .args([
            "-qs",
            "-m",
            "90",
            "-X",
            method,
            url,
            "-d",
            &body.to_string(),
        ])
        .output()
        .expect("curl");
    let reply: Value = serde_json::from_slice(&output.stdout).map_err(|error| error.to_string())?;
    reply["value"]
        .get("error")
        .map_or(Ok(reply["value"].clone()), |_| Err(reply.to_string()))
}

impl Browser {
    fn start() -> Self {
        let _driver = Process::spawn(command("chromedriver").arg("--port=9515"));
        // The test is root in its namespaces, where Chromium's own sandbox cannot start.
        let options = json!({"args": ["--headless", "--no-sandbox", "--disable-dev-shm-usage", "--window-size=1280,1560"]});
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}}}});
        let session = eventually(|| call("POST", &format!("{DRIVER}/session"), &wanted));
        Self {
            session: format!(
                "{DRIVER}/session/{}",
                session["sessionId"].as_str().unwrap()
            ),
            _driver,
        }
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        call("POST", &format!("{}/{path}", self.session), &body).unwrap()
    }

    fn evaluate(&self, expression: &str) -> Value {
        self.post(
            "execute/sync",
            json!({"script": format!("return {expression}"), "args": []}),
        )
    }

    fn act(&self, selector: &str, action: &str, text: &str) {
        let found = self.post(
            "element",
            json!({"using": "css selector", "value": selector}),
        );
        let id = found
            .as_object()
            .unwrap()
            .values()
            .next()
            .unwrap()
            .as_str()
            .unwrap();
        self.post(&format!("element/{id}/{action}"), json!({ "text": text }));
    }

    #[track_caller]
    fn shows(&self, id: &str, expected: &str) -> String {
        eventually(|| {
            let text = self.evaluate(&format!("document.getElementById('{id}').innerText"));
            let text = Vec::from_iter(text.as_str().unwrap().split_whitespace()).join(" ");
            if text.contains(expected) {
                Ok(text)
            } else {
                Err(text)
            }
        })
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = call("DELETE", &self.session, &json!({}));
    }
}

#[test]
#[ignore = "needs Chromium and network namespaces: run scripts/e2e"]
fn it_shows_the_group_searches_explains_and_keeps_text_as_text() {
    if !is_inside("page::it_shows_the_group_searches_explains_and_keeps_text_as_text") {
        return;
    }
    let (browser, upstream) = (Browser::start(), Upstream::start());
    let mut group = Group::new(&["--zones", "zones", "--upstream", &upstream.flag()]);
    for file in repository("zones").read_dir().unwrap().map(Result::unwrap) {
        std::fs::copy(
            file.path(),
            group.home.path().join("zones").join(file.file_name()),
        )
        .unwrap();
    }
    group.home.write("zones/cart.yaml", SERVICES);
    group = group.of_three();
    let (leader, node) = (group.settled(3), &group.nodes["b"]);
    browser.post("url", json!({"url": format!("http://{}/", node.http)}));
    browser.shows("summary", "ready");
    browser.shows(
        "members",
        &format!("{leader} leader {}", group.nodes[&leader].peer),
    );
    browser.shows("members", &format!("c voter {} 0", group.nodes["c"].peer));
    browser.shows("sources", "zones synced");
    browser.shows("rejected", "cart.yaml/Service/shop/mail");

    let picture = std::env::var("BCSDNS_TEST_SCREENSHOT").ok();
    let samples = || node.json("/v1/rates")["samples"].as_array().unwrap().len();
    let enough = samples() + if picture.is_some() { 150 } else { 2 };
    while samples() < enough {
        for name in ["cart.shop.svc.cluster.local", "web.shop", "a.b.svc"]
            .iter()
            .cycle()
            .take(fastrand::usize(1..30))
        {
            node.ask(name);
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
    }
    let heights = "new Set([...document.querySelector('polyline.good').points].map(point => point.y)).size > 1";
    wait_for(true, || browser.evaluate(heights));

    browser.shows(
        "top-clients",
        "Client Pod Owner A second Share Denied Failed Search misses 127.0.0.1",
    );
    let names = browser.shows("top-names", "a.b.svc.");
    let denied = names.split_once("a.b.svc.").unwrap().1.split(' ').nth(6);
    assert_eq!(denied, Some("100%"), "{names}");
    group.nodes["c"].ask("only.c.svc");
    browser.act("#group", "click", "");
    browser.shows("window", "on a, b, c");
    browser.shows("top-names", "only.c.svc.");

    browser.act("#name", "value", "crat.shop.svc.cluster.local\n");
    browser.shows(
        "explanation",
        "No service crat is held in the namespace shop",
    );
    browser.act("#explanation a", "click", "");
    browser.shows(
        "explanation",
        "Left out: cart-2 10.244.3.4 (it is not ready)",
    );
    if let Some(path) = picture {
        let image = call(
            "GET",
            &format!("{}/screenshot", browser.session),
            &json!({}),
        )
        .unwrap();
        std::fs::write(
            path,
            BASE64_STANDARD.decode(image.as_str().unwrap()).unwrap(),
        )
        .unwrap();
    }
    browser.shows("services", "api.shop.svc.cluster.local.");
    browser.act("#search", "value", "cart");
    wait_for(false, || {
        browser
            .shows("services", "(1 left out) app=cart")
            .contains("api.shop")
    });

    let marked = SERVICES
        .replace("app: cart", &format!("app: '{MARKUP}'"))
        .replace("10.96.0.300", &format!("'{MARKUP}'"));
    group.home.write(
        "zones/cart.yaml",
        marked.replace("name: cart-2", &format!("name: '{MARKUP}'")),
    );
    browser.shows("services", MARKUP);
    browser.shows("rejected", MARKUP);
    browser.act("#ask button", "click", "");
    browser.shows("explanation", MARKUP);
    let mut hostile = Message::query();
    let name = Name::from_labels([MARKUP.as_bytes()]).unwrap();
    hostile.add_query(Query::query(name, RecordType::A));
    dns::send(node.dns[0], dns::Transport::Udp, &hostile);
    browser.shows("top-names", "onerror");
    assert_eq!(browser.evaluate("document.images.length"), 0);

    let before = humantime::format_rfc3339_millis(std::time::SystemTime::now());
    std::fs::remove_file(group.home.path().join("zones/cart.yaml")).unwrap();
    wait_for("NXDOMAIN", || node.ask("cart.shop.svc.cluster.local"));
    browser.act("#ask button", "click", "");
    browser.shows("explanation", "Gone since");
    browser.act("#at", "value", &format!("{before}\n"));
    browser.shows(
        "explanation",
        &format!("NOERROR for cart.shop.svc.cluster.local. A at {before}"),
    );
    assert_eq!(
        browser.post("se/log", json!({"type": "browser"})),
        json!([])
    );

    group.kill("b");
    browser.shows("alerts", "this page is out of date");
    group.home.write("token", "secret");
    let guarded = group.start("b", &["--api-token-file", "token"]).http;
    browser.post(
        "url",
        json!({"url": format!("http://anyone:secret@{guarded}/")}),
    );
    browser.shows("sources", "zones synced");

    let with_member = group.spawn("alone", &["--member-cluster", "east=<img src=x>"]);
    browser.post(
        "url",
        json!({"url": format!("http://{}/", with_member.http)}),
    );
    assert!(
        browser
            .shows("clusters", "east initFailed")
            .contains("<img src=x>")
    );
}

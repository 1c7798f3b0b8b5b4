//! A client of the custom-domain API.

use std::net::SocketAddr;

use serde_json::{Value, json};

pub const PATH: &str = "/bcsdns/v1/domains";

/// The reply's envelope, which must agree with its status. `rest` follows [`PATH`].
pub fn try_call(http: SocketAddr, method: &str, rest: &str, body: &str) -> Option<Value> {
    let (status, text) = super::http(http, method, &format!("{PATH}{rest}"), body).ok()?;
    let reply: Value = text.parse().ok()?;
    let code = reply["code"].as_u64().unwrap();
    assert_eq!(
        u64::from(status),
        if matches!(code, 0 | 400) { 200 } else { code },
        "{reply}"
    );
    assert_eq!(reply["result"], code == 0, "{reply}");
    Some(reply)
}

pub fn call(http: SocketAddr, method: &str, rest: &str, body: &str) -> Value {
    try_call(http, method, rest, body).unwrap()
}

/// `front` is the domain without its zone.
pub fn body(front: &str, messages: &Value) -> String {
    json!({"domain": format!("{front}.bcscustom.com"), "messages": messages}).to_string()
}

#[track_caller]
pub fn write(http: SocketAddr, front: &str, messages: &Value) {
    assert_eq!(
        call(http, "POST", "", &body(front, messages))["message"],
        "create success"
    );
}

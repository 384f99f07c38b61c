//! Who may read and write, and what a payload can do to a page.

use klamm_dlq::Reason;
use reqwest::Method;
use support::Message;

use crate::browser::{Console, Page};
use crate::common::Desk;

const TOKEN: &str = "0123456789abcdef-token";

#[tokio::test]
async fn a_request_for_another_host_is_refused_whatever_it_asks_for() {
    let desk = Desk::with(1, 1).await;
    let console = Console::start(&desk, "--allow-host DLQ.example.com").await;
    let ask = async |path, host| Page::of(console.request(Method::GET, path).header("host", host)).await;
    for path in ["/", &console.queue, "/metrics", "/console.css", "/nowhere"] {
        for host in ["other.example.com", "localhost.example.com", "other.example.com@localhost", "192.0.2.7:80", ""] {
            ask(path, host).await.says(403, "--allow-host");
        }
    }
    for host in ["localhost", "LOCALHOST:9", "127.0.0.1:9", "[::1]:9", "dlq.example.com", "dlq.EXAMPLE.com:443"] {
        ask("/", host).await.says(200, "Dead letter queues");
    }
}

#[tokio::test]
async fn a_form_from_another_site_does_nothing() {
    let desk = Desk::with(1, 2).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let job = console.preview("verb=discard", &[], &["Discard 2 letters?"]).await;
    let foreign: [&[(&str, &str)]; 6] = [
        &[],
        &[("origin", "null")],
        &[("origin", "http://other.example.com")],
        &[("origin", "http://127.0.0.1:1")],
        &[("sec-fetch-site", "cross-site")],
        &[("sec-fetch-site", "same-site"), ("origin", &console.url)],
    ];
    let [preview, repair] =
        ["preview?verb=discard", "letters/0:0/repair"].map(|end| format!("{}/{end}", console.queue));
    let forms = ["confirm", "stop", "revise"].map(|end| format!("{job}/{end}"));
    for path in forms.iter().chain([&preview, &repair]) {
        for headers in foreign {
            let add = |form: reqwest::RequestBuilder, (name, value): &(&str, &str)| form.header(*name, *value);
            Page::of(headers.iter().fold(console.form(path, &[("note", "x")]), add)).await.says(403, "its own pages");
        }
    }
    assert_eq!(console.get(&format!("{job}/confirm?note=x")).await.status, 405);
    console.get(&job).await.says(200, "Nothing has been written");

    Page::of(console.form(&forms[0], &[("note", "x")]).header("sec-fetch-site", "same-origin")).await.location();
    console.until(&job, &["Done"]).await;
    assert_eq!(desk.entries("discard").await.len(), 2);
}

#[tokio::test]
async fn a_console_previews_but_does_not_write_unless_it_is_told_to() {
    let desk = Desk::with(1, 3).await;
    let console = Console::start(&desk, "").await;
    for (verb, title) in [("redrive", "Redrive 3 letters?"), ("discard", "Discard 3 letters?")] {
        let job = console.preview(&format!("verb={verb}"), &[], &[title, "This console is read-only"]).await;
        console.post(&format!("{job}/confirm"), &[("note", "x")]).await.says(403, "--allow-writes");
        console.get(&job).await.says(200, "Nothing has been written");
    }
    assert_eq!(desk.kafka.read(&desk.retry).await, []);
}

#[tokio::test]
async fn it_does_not_start_on_another_address_without_a_sound_token() {
    let desk = Desk::new(1).await;
    desk.shell.run("klamm serve --help").await.says(0, &["[default: 127.0.0.1:8080]"]);
    for address in ["0.0.0.0:0", "[::]:0"] {
        desk.shell.run(&format!("klamm serve --listen '{address}'")).await.says(2, &["needs a token"]);
    }
    for token in ["", "short", "two words that are long enough"] {
        let ran = desk.shell.run(&format!("KLAMM_CONSOLE_TOKEN='{token}' klamm serve --listen 127.0.0.1:0")).await;
        assert!(token.is_empty() || !ran.err.contains(token));
        ran.says(2, &["one word of 16"]);
    }
    desk.shell.run("klamm serve --listen 127.0.0.1:0 --token-file none").await.says(1, &["cannot read the token"]);
    desk.shell.run("klamm serve --listen 8080").await.says(2, &["HOST:PORT"]);
}

#[tokio::test]
async fn with_a_token_nothing_is_shown_to_anyone_without_it() {
    let desk = Desk::with(1, 1).await;
    std::fs::write(desk.shell.file("token"), format!("\u{feff}{TOKEN} \r\n")).unwrap();
    let console = Console::start(&desk, "--listen 0.0.0.0:0 --token-file token --allow-writes").await;
    let with = async |path, name, value| Page::of(console.request(Method::GET, path).header(name, value)).await;
    let [letter, preview] = ["letters/0:0", "preview?verb=redrive"].map(|end| format!("{}/{end}", console.queue));
    for path in ["/", &console.queue, &letter, "/jobs", "/metrics", "/nowhere"] {
        let page = console.get(path).await;
        page.says(401, "Sign in");
        assert!(!page.text().contains(&desk.topic) && !page.html.contains(desk.kafka.bootstrap()));
        assert_eq!(page.all("name=\"next\" value=\"", "\""), [path]);
    }
    console.post(&preview, &[]).await.says(401, "Sign in");
    with("/metrics", "authorization", format!("Bearer {}", &TOKEN[1..])).await.says(401, "Sign in");
    with("/metrics", "authorization", format!("Bearer {TOKEN}")).await.says(200, "klamm_console_dlq_up");

    let wrong = console.post("/sign-in", &[("token", "")]).await;
    wrong.says(401, "That is not the token");
    assert_eq!(wrong.header("set-cookie"), "");
    for elsewhere in ["//other.example.com", "/\\other.example.com", "/\t/other.example.com", "https://example.com"] {
        assert_eq!(console.post("/sign-in", &[("token", TOKEN), ("next", elsewhere)]).await.location(), "/");
    }
    let signed_in = console.post("/sign-in", &[("token", TOKEN), ("next", "/jobs?a=b")]).await;
    let (cookie, rules) = signed_in.header("set-cookie").split_once(';').unwrap();
    assert_eq!((&*signed_in.location(), rules), ("/jobs?a=b", " Path=/; HttpOnly; SameSite=Lax"));
    assert!(!cookie.contains(TOKEN));
    with("/", "cookie", format!("a=b; {cookie}")).await.says(200, &desk.dlq);
    with("/", "cookie", cookie[..cookie.len() - 1].to_owned()).await.says(401, "Sign in");
}

#[tokio::test]
async fn whatever_a_letter_holds_stays_text_under_a_strict_policy() {
    const MARKUP: &str = "\"'></textarea></title><marquee>\u{202e}";
    let desk = Desk::new(1).await;
    let record = Message::new(MARKUP).with_key(MARKUP).with_header(MARKUP, Some(MARKUP.as_bytes()));
    let mut letter = desk.letter(0, record, Reason::Rejected, MARKUP);
    for name in ["dlq.reason", "dlq.error.type", "dlq.error.trace", "dlq.schema.id", "dlq.group", "dlq.original.topic"]
    {
        letter = letter.with_header(name, Some(MARKUP.as_bytes()));
    }
    desk.post([letter]).await;
    let console = Console::start(&desk, "--allow-writes").await;
    let job = console.preview("verb=discard", &[], &["Discard 1 letter?"]).await;
    let mut pages = vec![console.get(&job).await, console.get("/").await, console.shows("", &["1–1 of 1"]).await];
    console.confirm(&job, &[("note", MARKUP), ("operator", MARKUP)], &["Done"]).await;
    pages.extend([console.get(&job).await, console.get("/jobs").await]);
    pages.push(console.shows("/letters/0:0/history", &["Discarded"]).await);
    let quoted: String = form_urlencoded::byte_serialize(MARKUP.as_bytes()).collect();
    let filters = format!("?state=all&key={quoted}&reason={quoted}&schema-id={quoted}&error={quoted}");
    pages.push(console.shows(&filters, &["1–1 of 1"]).await);
    for rest in ["/letters/0:0", "/letters/0:0/repair", &format!("?since={quoted}"), &quoted] {
        pages.push(console.get(&format!("{}{rest}", console.queue)).await);
    }
    for page in pages {
        assert!(page.text().contains("<marquee>\\u{202e}") && !page.html.contains("<marquee"), "{}", page.html);
        assert!(!page.html.contains("://") && !page.html.contains(" style="), "{}", page.html);
        let policy = page.header("content-security-policy");
        assert!(policy.starts_with("default-src 'none';") && policy.contains("frame-ancestors 'none'"), "{policy}");
        assert!(!policy.contains("unsafe") && page.header("x-content-type-options") == "nosniff");
    }
}

#[tokio::test]
async fn only_dlqs_and_named_topics_can_be_read() {
    let desk = Desk::new(1).await;
    let named = desk.kafka.topic("errors", 1).await;
    desk.send_good(0, 0..1).await;
    desk.kafka.send(&named, [Message::new("lost order")]).await;
    let console = Console::start(&desk, &format!("--dlq {named}")).await;
    console.until(&format!("/dlqs/{named}"), &["lost order"]).await;
    for rest in ["", "?error=x", "/letters/0:0", "/letters/0:0/history", "/letters/0:0/repair"] {
        console.get(&format!("/dlqs/{}{rest}", desk.topic)).await.says(404, "--dlq");
    }
    console.post(&format!("/dlqs/{}/preview?verb=redrive", desk.topic), &[]).await.says(404, "--dlq");
}

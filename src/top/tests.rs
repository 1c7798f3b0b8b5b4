use std::net::Ipv4Addr;

use super::*;

/// A server's queries, on a clock of its own.
#[derive(Default)]
struct Traffic {
    top: Top,
    elapsed: Duration,
    samples: usize,
}

fn client(number: u32) -> IpAddr {
    Ipv4Addr::from(number).into()
}

impl Traffic {
    fn send(
        &mut self,
        (seconds, rate): (u32, u32),
        mut next: impl FnMut(u32) -> (u32, String, Ending),
    ) {
        for count in 0..seconds * rate {
            self.elapsed += Duration::from_secs(1) / rate;
            let now = self.top.started + self.elapsed;
            let weight = self.top.weight(now);
            if weight.is_drawn() {
                let (from, name, ending) = next(count);
                let name: Name = name.parse().unwrap();
                (self.top).record((client(from), Some(name.as_ref())), ending, weight, now);
                self.samples += 1;
            }
        }
    }

    fn report(&self, window: Duration) -> Report {
        self.top.report(window, self.top.started + self.elapsed)
    }
}

#[test]
fn light_traffic_is_counted_exactly_also_right_after_a_flood() {
    let mut traffic = Traffic::default();
    traffic.send((2, 200_000), |_| (9, "flood".into(), Ending::Answered));
    traffic.elapsed += Duration::from_secs(1);
    let endings = [
        Ending::Answered,
        Ending::Denied,
        Ending::SearchMiss,
        Ending::Failed,
    ];
    traffic.send((30, 1000), |count| {
        (1, "a".into(), endings[count as usize % 4])
    });
    let expected = Counts {
        queries: 30_000,
        denials: 15_000,
        search_misses: 7500,
        failures: 7500,
    };
    let report = traffic.report(USUAL_WINDOW);
    assert_eq!(
        (report.clients[1].0, report.clients[1].1.counts),
        (client(1), expected)
    );
    assert_eq!(report.names[1].1.counts, expected);
    assert_eq!(report.names[1].1.main_client(), Some(client(1)));
}

#[test]
fn one_in_a_thousand_that_begins_to_send_a_twentieth_is_first_within_five_seconds() {
    fastrand::seed(1);
    for rate in [500, 40_000] {
        let mut traffic = Traffic::default();
        let usual = |count: u32| (count % 1000, "usual".into(), Ending::Answered);
        traffic.send((140, rate), usual);
        traffic.send((5, rate), |count| match count % 20 {
            0 => (777, "loud".into(), Ending::Denied),
            _ => usual(fastrand::u32(..)),
        });
        let report = traffic.report(USUAL_WINDOW);
        assert_eq!(report.clients[0].0, client(777), "at {rate} a second");
        let main_clients = Vec::from_iter(report.names.iter().map(|it| it.1.main_client()));
        assert_eq!(main_clients, [None, Some(client(777))]);
        let estimate = report.total.queries as f64 / report.seconds / f64::from(rate);
        assert!((0.97..1.03).contains(&estimate), "{estimate}");
        assert!(traffic.samples < 145 * 2100, "{}", traffic.samples);
    }
}

#[test]
fn a_flood_of_new_clients_and_names_takes_no_more_memory_and_hides_no_heavy_one() {
    let mut traffic = Traffic::default();
    traffic.send((400, 1000), |count| match count % 100 {
        0 => (1, "heavy".into(), Ending::Answered),
        _ => (count + 2, format!("n{count}"), Ending::Denied),
    });
    let report = traffic.report(MAX_WINDOW);
    assert_eq!(
        (report.clients[0].0, report.clients[0].1.counts.queries),
        (client(1), 3000)
    );
    assert_eq!(report.names[0].0.to_string(), "heavy.");
    traffic.send((9, 1000), |count| {
        (count, format!("n{count}"), Ending::Denied)
    });
    let periods = traffic.top.periods.lock().unwrap();
    assert!(periods.clients.len().max(periods.names.len()) <= 7 * MAX_ROWS);
    assert_eq!(periods.closed.len(), 30);
    assert!(
        periods
            .closed
            .iter()
            .all(|(_, it)| it.names.len() == MAX_ROWS)
    );
}

#[test]
fn a_client_that_has_stopped_leaves_the_window() {
    let mut traffic = Traffic::default();
    traffic.send((5, 10), |_| (1, "a".into(), Ending::Answered));
    traffic.elapsed += USUAL_WINDOW + PERIOD;
    assert_eq!(traffic.report(USUAL_WINDOW).clients, []);
    assert_eq!(traffic.report(MAX_WINDOW).total.queries, 50);
}

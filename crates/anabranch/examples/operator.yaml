steps:
  clicks:
    rows:
      columns: {who: text, minute: bigint}
      values: [[a, 95], [b, 10], [a, 0], [c, 7], [a, 200], [b, 35], [a, 20], [b, 60]]
  counted:
    visits: {visitor: who, time: minute, gap: 30}
    copies: 3
  by_name:
    sort: [visitor]
  out:
    write: "-"

-- The HTTP API's token: one row, once a server or `job token` has asked for it.
CREATE TABLE api_token (token TEXT PRIMARY KEY);

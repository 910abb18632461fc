"""Routes, queries and responses as ASP.NET Core handles them, since Azure's host is built on it."""

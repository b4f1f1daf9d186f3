"""Thin routes: each reads a request, calls one operation and returns its reply."""

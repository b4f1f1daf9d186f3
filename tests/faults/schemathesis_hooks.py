import schemathesis

schemathesis.serializer.alias("application/x-ndjson", "text/plain")  # the document gives it as a string

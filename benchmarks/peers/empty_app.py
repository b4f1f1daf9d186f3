"""The ceiling: a FastAPI route that does nothing, not even read its body."""

from fastapi import FastAPI

app = FastAPI()


@app.post("/predict")
async def predict():
    return {}

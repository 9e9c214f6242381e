"""What every route needs: the request's context, its key, its body and its errors."""
